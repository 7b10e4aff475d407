//! The side of an equality that is known before the statement runs: constants and parameters.

use bytes::Buf;

use super::tree::{Item, Node};
use crate::tracking::key::{Kind, MOST_VALUES, Oid};

/// Casts between integers, which keep the value or fail.
const INTEGER_CASTS: [Oid; 6] = [313, 314, 480, 481, 714, 754];

const EXTERNAL: u8 = 0;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operand {
    Constant(String),
    /// These two count from zero.
    Parameter(usize),
    ArrayParameter(usize),
}

/// The expression inside any casts that leave its value as it is.
pub(super) fn uncast<'t, 'a>(mut node: &'t Node<'a>) -> &'t Node<'a> {
    let inner = |node: &'t Node<'a>| match node.kind {
        // As citext, say, the same bytes have other equals.
        "RELABELTYPE" => Kind::of_type(node.parse("resulttype")?).and(node.node("arg")),
        "FUNCEXPR" if INTEGER_CASTS.contains(&node.parse("funcid")?) => {
            node.list("args")?.first()?.node()
        }
        "ARRAYCOERCEEXPR" if uncast(node.node("elemexpr")?).kind == "CASETESTEXPR" => {
            node.node("arg")
        }
        _ => None,
    };
    while let Some(next) = inner(node) {
        node = next;
    }
    node
}

/// What a single value can be. That is nothing for a null.
pub(super) fn scalar(node: &Node<'_>, kind: Kind) -> Option<Vec<Operand>> {
    let node = uncast(node);
    let is_of_kind = |field| node.parse(field).and_then(Kind::of_type) == Some(kind);
    match node.kind {
        "PARAM" if is_of_kind("paramtype") => Some(vec![Operand::Parameter(parameter(node)?)]),
        "CONST" if node.parse("constisnull")? => Some(Vec::new()),
        "CONST" if is_of_kind("consttype") => {
            let (bytes, size) = (bytes(node)?, node.parse("constlen")?);
            Some(vec![Operand::Constant(stored(&mut &*bytes, kind, size)?)])
        }
        _ => None,
    }
}

/// What the elements of an array can be.
pub(super) fn array(node: &Node<'_>, kind: Kind) -> Option<Vec<Operand>> {
    let node = uncast(node);
    let operands = match node.kind {
        "PARAM" => vec![Operand::ArrayParameter(parameter(node)?)],
        "ARRAY" | "ARRAYEXPR" => {
            let elements = node.list("elements")?.iter().map(|it| scalar(it.node()?, kind));
            elements.collect::<Option<Vec<_>>>()?.concat()
        }
        "CONST" => stored_array(&bytes(node)?, kind)?,
        _ => return None,
    };
    Some(operands).filter(|operands| operands.len() <= MOST_VALUES)
}

fn parameter(node: &Node<'_>) -> Option<usize> {
    (node.parse::<u8>("paramkind")? == EXTERNAL).then_some(())?;
    node.parse::<usize>("paramid")?.checked_sub(1)
}

/// They are printed as the server's `char`, which may be signed.
fn bytes(constant: &Node<'_>) -> Option<Vec<u8>> {
    let byte = |item: &Item<'_>| Some(item.word()?.parse::<i16>().ok()? as u8);
    constant.list("constvalue")?.iter().map(byte).collect()
}

/// Takes a value as a little-endian server keeps it in memory.
fn stored(bytes: &mut &[u8], kind: Kind, size: i8) -> Option<String> {
    match (kind, size) {
        (Kind::Integer, 2 | 4 | 8) => {
            let mut big_endian = bytes.split_off(..size as usize)?.to_vec();
            big_endian.reverse();
            kind.print(&big_endian)
        }
        (Kind::Uuid, 16) => kind.print(bytes.split_off(..16)?),
        (Kind::Text, -1) => {
            let length = length(bytes)?;
            let text = bytes.split_off(..length)?;
            bytes.advance((length.next_multiple_of(4) - length).min(bytes.len()));
            // Only ASCII is the same in every encoding that a server can have.
            kind.print(text).filter(|text| text.is_ascii())
        }
        _ => None,
    }
}

/// Takes the header of a value of variable length, which must be the plain one of four bytes.
fn length(bytes: &mut &[u8]) -> Option<usize> {
    let header = bytes.try_get_u32_le().ok().filter(|header| header & 3 == 0)?;
    (header as usize >> 2).checked_sub(4)
}

fn stored_array(mut bytes: &[u8], kind: Kind) -> Option<Vec<Operand>> {
    (length(&mut bytes)? == bytes.len()).then_some(())?;
    let mut word = || bytes.try_get_u32_le().ok();
    let (dimensions, nulls, element, count, _lower) = (word()?, word()?, word()?, word()?, word()?);
    (dimensions == 1 && nulls == 0 && Kind::of_type(element)? == kind).then_some(())?;
    let size = match element {
        21 => 2,
        23 => 4,
        20 => 8,
        2950 => 16,
        _ => -1,
    };
    (0..count).map(|_| stored(&mut bytes, kind, size).map(Operand::Constant)).collect()
}
