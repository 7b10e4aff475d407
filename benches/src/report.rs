//! Tables in Markdown, printed a row at a time.

pub(crate) fn table(title: &str, columns: &[&str]) {
    println!("\n### {title}\n\n| {} |\n|{}", columns.join(" | "), " --- |".repeat(columns.len()));
}

/// Prints one row, with a format string for each cell.
macro_rules! row {
    ($($cell:literal),+) => { println!("| {} |", [$(format!($cell)),+].join(" | ")) };
}
pub(crate) use row;
