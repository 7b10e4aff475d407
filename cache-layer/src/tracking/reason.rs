//! Why a load depends on more than the rows that it read, or is not stored.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    // To all rows of a table.
    NoEquality,
    NoIndex,
    NoIdentity,
    RowSecurity,
    WideJoin,
    TooManyValues,
    ProbeFailed,
    // To every table.
    Function,
    NotUnderstood,
    // To the bound.
    Unpublished,
    Filtered,
    ViaRoot,
    NotLogged,
    NotATable,
    MayReadUnlogged,
    SchemaUnknown,
    Rewritten,
    // Not stored.
    Session,
    EarlierUnseen,
    Writes,
    MayWrite,
    NotAnalysed,
    OldSnapshot,
    ReplicaBehind,
    // Whatever its own statements say.
    NoOwner,
}

impl Reason {
    /// `name` is that of the table, the function or the setting.
    pub(super) fn explain(self, name: &str) -> String {
        const BOUND: &str = "so its entries last no longer than `max_staleness`";
        match self {
            Self::NoEquality => {
                "No equality on an integer, uuid or text column names its rows.".into()
            }
            Self::NoIndex => "No index begins with the column that would name its rows.".into(),
            Self::NoIdentity => "Its replica identity has no integer, uuid or text column.".into(),
            Self::RowSecurity => "Row security may hide rows from a probe.".into(),
            Self::WideJoin => "It is joined to a table of which any row may matter.".into(),
            Self::TooManyValues => "A condition or a probe named too many rows.".into(),
            Self::ProbeFailed => "A probe failed, as when the role may read only a view, or was left \
                 out in the middleware of an unsafe method."
                .into(),
            Self::Function => format!(
                "It calls {name}(), which could read any table. If it reads none, name it in \
                 `pure_function`."
            ),
            Self::NotUnderstood => {
                "A statement is not understood, so a write to any table purges it.".into()
            }
            Self::Unpublished => format!("The publication lacks {name}, {BOUND}."),
            Self::Filtered => {
                format!("The publication leaves out rows or columns of {name}, {BOUND}.")
            }
            Self::ViaRoot => format!("{name} is published only as a part of its root, {BOUND}."),
            Self::NotLogged => format!("The log does not have the rows of {name}, {BOUND}."),
            Self::NotATable => {
                format!("It reads a system or temporary table, a sequence or a new table, {BOUND}.")
            }
            Self::MayReadUnlogged => format!("It may read what the log does not have, {BOUND}."),
            Self::SchemaUnknown => format!("The schema could not be checked, {BOUND}."),
            Self::Rewritten => format!(
                "Its middleware reads {name} and also writes there, {BOUND}. To avoid that, give the \
                 table REPLICA IDENTITY FULL, and do not read the columns that are written."
            ),
            Self::Session => format!(
                "A load was neither shared nor stored, since its result may depend on the session's \
                 {name}, which it did not set itself. Set that in the cached code, or in \
                 `after_connect` if it never differs, or key the route by user."
            ),
            Self::EarlierUnseen => "A load was not stored, since what its request read before it \
                 could not be followed: there were too many reads, or a statement was not understood."
                .into(),
            Self::Writes => {
                "A load wrote, locked or sent what is no query, and was not stored.".into()
            }
            Self::MayWrite => {
                "A load was not stored, since its raw SQL may have written. Use `query` for it."
                    .into()
            }
            Self::NotAnalysed => {
                "A statement could not be analysed, so its load was not stored. It \
                 failed, was too long, or was one of very many new ones."
                    .into()
            }
            Self::OldSnapshot => {
                "A load read in a snapshot that is older than itself, and was not stored.".into()
            }
            Self::ReplicaBehind => {
                "A load was not stored, since its replica had yet to replay the schema.".into()
            }
            Self::NoOwner => "It was charged with a statement whose sender is unknown: one from a \
                 spawned task, from `try_acquire`, or on a connection's first use."
                .into(),
        }
    }
}
