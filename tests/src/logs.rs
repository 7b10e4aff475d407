//! What the library logs.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::Once;

use crate::eventually;

thread_local! {
    static TEXT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// The lines logged on this thread, which on a single-threaded runtime are those of one test.
pub struct Logs;

impl Logs {
    /// Starts afresh.
    pub fn capture() -> Self {
        // One global subscriber, since scoped ones race with other threads over tracing's caches.
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let format = tracing_subscriber::fmt().without_time().with_ansi(false);
            format.with_env_filter("cache_layer=debug").with_writer(|| Logs).init();
        });
        TEXT.take();
        Self
    }

    /// Everything, at every level.
    pub fn text(&self) -> String {
        TEXT.with_borrow(|text| String::from_utf8_lossy(text).into_owned())
    }

    /// The lines that an operator sees by default.
    pub fn lines(&self) -> Vec<String> {
        let text = self.text();
        let shown = text.lines().filter(|line| !line.starts_with("DEBUG"));
        shown.map(str::to_owned).collect()
    }

    /// How many of the [`lines`](Self::lines) contain `words`.
    pub fn count(&self, words: &str) -> usize {
        self.lines().iter().filter(|line| line.contains(words)).count()
    }

    /// Waits for a line that contains `words`.
    pub async fn until(&self, words: &str) {
        eventually(&format!("`{words}` is logged"), async || self.count(words) > 0).await;
    }
}

impl Write for Logs {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Shown if the test fails.
        print!("{}", String::from_utf8_lossy(bytes));
        TEXT.with_borrow_mut(|text| text.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
