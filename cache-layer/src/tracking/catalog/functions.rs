//! What calling a function can do, beyond computing a value from its arguments.

use foldhash::HashMap;
use serde::Deserialize;

use crate::tracking::key::Oid;

/// Objects below the first are compiled into the server, and those from the second on are a user's.
const FIRST_DEFINED: Oid = 10_000;
const FIRST_OF_USERS: Oid = 16_384;

/// The volatile built-in functions that neither read nor change data.
const CLOCK_AND_CHANCE: &str = "array_sample array_shuffle clock_timestamp gen_random_uuid pg_sleep \
    pg_sleep_for pg_sleep_until random random_normal timeofday uuidv4 uuidv7";

/// Parts of the names of the stable ones that read tables, the catalog or the server's state. The
/// others are stable for the sake of the clock, the time zone or the locale.
const STABLE_READERS: &str = "pg_ has_ txid_ _to_xml _description to_reg regclass acl mxid_ \
    row_security_active format_type oidvectortypes";

const WRITERS: &str = "nextval setval pg_notify pg_advisory pg_try_advisory pg_logical_emit lo_creat \
    lo_from lo_import lo_put lo_truncate lo_unlink lowrite";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    ChangesSession,
    ReadsAnyTable,
    /// Any table, and also what is not in the log.
    ReadsUnlogged,
    Writes,
}

#[derive(Deserialize)]
pub(super) struct Function {
    oid: Oid,
    name: String,
    schema: String,
    volatility: char,
    /// A plain function that is written in C, as those of extensions are.
    is_native: bool,
}

pub(crate) struct Functions {
    /// It lacks the immutable built-in ones.
    effects: HashMap<Oid, Option<(Effect, String)>>,
    /// Those of users and of extensions.
    operators: HashMap<Oid, Oid>,
}

impl Functions {
    /// `pure` has the names that the application vouches for.
    pub(super) fn new(all: Vec<Function>, operators: Vec<(Oid, Oid)>, pure: &[String]) -> Self {
        let effect = |function: Function| {
            let Function { oid, name, schema, .. } = &function;
            let is_pure = pure.contains(name) || pure.contains(&format!("{schema}.{name}"));
            (*oid, function.effect().filter(|_| !is_pure).map(|effect| (effect, function.name)))
        };
        Self {
            effects: all.into_iter().map(effect).collect(),
            operators: HashMap::from_iter(operators),
        }
    }

    /// With the function's name. `None` for a pure one.
    pub(crate) fn effect(&self, function: Oid) -> Option<(Effect, &str)> {
        match self.effects.get(&function) {
            Some(known) => known.as_ref().map(|(effect, name)| (*effect, &**name)),
            None => {
                (function >= FIRST_DEFINED).then_some((Effect::ReadsAnyTable, "a new function"))
            }
        }
    }

    /// Whether it is built in, and has the same result in every session.
    pub(crate) fn is_immutable(&self, function: Oid) -> bool {
        function < FIRST_DEFINED && !self.effects.contains_key(&function)
    }

    /// Even one that is declared to read no table may read a setting.
    pub(crate) fn may_read_settings(&self, function: Oid) -> bool {
        function >= FIRST_OF_USERS
    }

    /// `None` for a built-in operator, all of which are pure.
    pub(crate) fn of_operator(&self, operator: Oid) -> Option<Oid> {
        let function = || self.operators.get(&operator).copied().unwrap_or(Oid::MAX);
        (operator >= FIRST_OF_USERS).then(function)
    }
}

impl Function {
    fn effect(&self) -> Option<Effect> {
        let name = &*self.name;
        let any = |list: &str, fits: &dyn Fn(&str) -> bool| list.split(' ').any(fits);
        if self.oid >= FIRST_OF_USERS {
            // In any other language, nothing keeps an `IMMUTABLE` function from reading a table.
            return match (self.is_native, self.volatility) {
                (true, 'i') => None,
                (true, _) => Some(Effect::ReadsUnlogged),
                (false, _) => Some(Effect::ReadsAnyTable),
            };
        }
        match self.volatility {
            'i' => None,
            's' if self.schema == "pg_catalog" && !any(STABLE_READERS, &|it| name.contains(it)) => {
                None
            }
            _ if any(CLOCK_AND_CHANCE, &|it| it == name) => None,
            _ if matches!(name, "set_config" | "setseed") => Some(Effect::ChangesSession),
            _ if any(WRITERS, &|it| name.starts_with(it)) => Some(Effect::Writes),
            _ => Some(Effect::ReadsUnlogged),
        }
    }
}
