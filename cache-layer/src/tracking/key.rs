//! The values that can name rows: those that are equal exactly when PostgreSQL prints them alike.

use bytes::Buf;

pub(super) type Oid = u32;

/// A condition with more values than this, or a probe that finds more rows, narrows nothing.
pub(super) const MOST_VALUES: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Integer,
    Uuid,
    Text,
}

impl Kind {
    pub(super) fn of_type(oid: Oid) -> Option<Self> {
        match oid {
            20 | 21 | 23 => Some(Self::Integer),
            2950 => Some(Self::Uuid),
            25 | 1043 => Some(Self::Text),
            _ => None,
        }
    }

    /// What a built-in function compares, if it is the equality of one of these kinds.
    pub(super) fn of_equality(function: Oid) -> Option<Self> {
        match function {
            63 | 65 | 158 | 159 | 467 | 474 | 852 | 1850 | 1856 => Some(Self::Integer),
            2956 => Some(Self::Uuid),
            67 => Some(Self::Text),
            _ => None,
        }
    }

    pub(super) fn array_type(self) -> Oid {
        match self {
            Self::Integer => 1016,
            Self::Uuid => 2951,
            Self::Text => 1009,
        }
    }

    /// Prints a value that is in the protocol's binary format.
    pub(super) fn print(self, mut bytes: &[u8]) -> Option<String> {
        match (self, bytes.len()) {
            (Self::Integer, size @ (2 | 4 | 8)) => Some(bytes.get_int(size).to_string()),
            (Self::Uuid, 16) => {
                let hex = format!("{:032x}", bytes.get_u128());
                Some([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
            }
            (Self::Text, _) => str::from_utf8(bytes).ok().map(String::from),
            _ => None,
        }
    }

    /// Prints the elements of an array in the binary format, but for its nulls, which equal nothing.
    pub(super) fn print_array(self, mut bytes: &[u8]) -> Option<Vec<String>> {
        let (dimensions, _flags) = (bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?);
        (Self::of_type(bytes.try_get_u32().ok()?)? == self).then_some(())?;
        bytes.split_off(..(dimensions as usize).checked_mul(8)?)?;
        let mut values = Vec::new();
        while !bytes.is_empty() && values.len() <= MOST_VALUES {
            if let Ok(length) = usize::try_from(bytes.try_get_i32().ok()?) {
                values.push(self.print(bytes.split_off(..length)?)?);
            }
        }
        Some(values)
    }
}
