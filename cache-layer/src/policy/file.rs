//! A policy as a file spells it. The keys are those of the attribute.

#[cfg(feature = "toml")]
mod postgres;
#[cfg(feature = "toml")]
mod table;

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

#[cfg(feature = "toml")]
pub(crate) use self::table::read_file;
#[cfg(feature = "toml")]
pub use self::table::{Policies, PoliciesError};
use super::Policy;
use super::settings::{self, EXCLUDE, Kind, Setting, Subject, Value};

/// Reads a map with the keys of the `#[cached]` attribute, in any format. An unknown key, or settings
/// that cannot go together, are an error.
///
/// ```
/// #[derive(serde::Deserialize)]
/// struct Config {
///     prices: cache_layer::Policy,
/// }
/// ```
impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let settings = Settings::deserialize(deserializer)?;
        if settings.exclude {
            return Err(Error::custom("`exclude` has a meaning only in a table of routes"));
        }
        settings.into_policy().map_err(Error::custom)
    }
}

/// Each is checked by itself while the format still knows where it stands.
#[derive(Default)]
struct Settings {
    given: Vec<(&'static str, Value<String>)>,
    exclude: bool,
}

impl Settings {
    fn into_policy(self) -> Result<Policy, &'static str> {
        let all = Vec::from_iter(self.given.iter().map(|(name, value)| (*name, borrow(value))));
        // A list's members cannot conflict, and there may be very many.
        let is_single = |&index: &usize| !matches!(all.get(index), Some((_, Value::Member(_))));
        match (0..=all.len())
            .filter(is_single)
            .find_map(|index| settings::fault(&all, index, Subject::Route))
        {
            Some(fault) => Err(fault),
            None => Ok(settings::policy(&all, &[], Subject::Route)),
        }
    }
}

fn borrow(value: &Value<String>) -> Value<&str> {
    match *value {
        Value::Flag(on) => Value::Flag(on),
        Value::Number(number) => Value::Number(number),
        Value::Text(ref text, duration) => Value::Text(text, duration),
        Value::Member(ref text) => Value::Member(text),
    }
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Settings {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of settings, such as `ttl = \"30s\"`")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(Name(setting)) = map.next_key()? {
            if self.given.iter().any(|(name, _)| *name == setting.name) {
                return Err(Error::duplicate_field(setting.name));
            }
            map.next_value_seed(Reader { setting, settings: &mut self, is_member: false })?;
        }
        let exclude = self.given.extract_if(.., |(name, _)| *name == EXCLUDE.name).next();
        Ok(Self { exclude: matches!(exclude, Some((_, Value::Flag(true)))), ..self })
    }
}

#[derive(serde::Deserialize)]
#[serde(try_from = "String")]
struct Name(&'static Setting);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let setting = Setting::named(&name).or((name == EXCLUDE.name).then_some(EXCLUDE));
        setting.map(Self).ok_or_else(|| format!("`{name}`: {}", settings::UNKNOWN))
    }
}

/// Reads one setting's value into the others.
struct Reader<'a> {
    setting: &'static Setting,
    settings: &'a mut Settings,
    is_member: bool,
}

impl Reader<'_> {
    fn add<E: Error>(self, value: Value<String>) -> Result<(), E> {
        match (self.setting.fault(borrow(&value)), value) {
            (None, value) => self.settings.given.push((self.setting.name, value)),
            (Some(fault), Value::Text(text, _) | Value::Member(text)) => {
                return Err(E::custom(format!("{text:?} is refused: {fault}")));
            }
            (Some(fault), _) => return Err(E::custom(fault)),
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "another value: {}", self.setting.advice)
    }

    fn visit_none<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    /// Names the type that it wants, for formats in which every value is text.
    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        match self.setting.kind {
            _ if self.is_member => value.deserialize_str(self),
            Kind::Start(_) | Kind::Flag(_) | Kind::Switch(_) => value.deserialize_bool(self),
            Kind::Count(..) => value.deserialize_u64(self),
            Kind::Share => value.deserialize_f64(self),
            _ if self.setting.is_list() => value.deserialize_seq(self),
            _ => value.deserialize_str(self),
        }
    }

    fn visit_bool<E: Error>(self, on: bool) -> Result<(), E> {
        self.add(Value::Flag(on))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        self.add(Value::Number(number))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        match self.is_member {
            true => self.add(Value::Member(text.into())),
            false => self.add(Value::Text(text.into(), humantime::parse_duration(text).ok())),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let Self { setting, settings, .. } = self;
        if !setting.is_list() {
            return Err(Error::custom(setting.advice));
        }
        while members.next_element_seed(Reader { setting, settings, is_member: true })?.is_some() {}
        Ok(())
    }
}
