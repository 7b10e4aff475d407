//! Which equalities of a query say that only some rows of a table can matter.

use super::{Reach, Walk};
use crate::tracking::analysis::operand::{self, uncast};
use crate::tracking::analysis::shape::{Among, Condition, Output, Place};
use crate::tracking::analysis::tree::{Item, Node};
use crate::tracking::key::Kind;

const EXISTS: u8 = 0;
const ANY: u8 = 2;

/// A parameter that stands for a column of a subquery.
const OF_SUBQUERY: u8 = 2;

/// With any of these, a subquery can have a row although none passes its `WHERE`.
const ROWS_FROM_NOTHING: &[&str] = &["hasAggs", "havingQual", "groupingSets", "setOperations"];

/// One side of an equality.
#[derive(Default)]
struct Side {
    narrows: Vec<Place>,
    among: Option<Among>,
}

impl<'t, 'a> Walk<'t, 'a> {
    /// Walks a part of `FROM`, and returns the relations in it.
    pub(super) fn join(
        &mut self,
        part: &'t Node<'a>,
        outer: &Reach,
    ) -> Option<Vec<(usize, usize)>> {
        match part.kind {
            "RANGETBLREF" => Some(vec![(0, part.parse("rtindex")?)]),
            "FROMEXPR" => {
                let parts = part.list("fromlist")?.iter().map(|it| self.join(it.node()?, &[]));
                let all = parts.collect::<Option<Vec<_>>>()?.concat();
                self.condition(part.get("quals")?, &[&all, outer].concat())?;
                Some(all)
            }
            "JOINEXPR" => {
                let left = self.join(part.node("larg")?, &[])?;
                let right = self.join(part.node("rarg")?, &[])?;
                let all = [&left[..], &right, &[(0, part.parse("rtindex")?)]].concat();
                // An outer join keeps the rows of one side, or of both, whatever its `ON` says.
                let reach: &Reach = match part.parse("jointype")? {
                    0 => &all,
                    1 => &right,
                    2 => &[],
                    3 => &left,
                    _ => return None,
                };
                self.condition(part.get("quals")?, reach)?;
                Some(all)
            }
            _ => None,
        }
    }

    /// Walks an expression that drops the rows for which it is not true.
    pub(super) fn condition(&mut self, item: &'t Item<'a>, reach: &Reach) -> Option<()> {
        match item.node() {
            Some(node) if node.kind == "BOOLEXPR" && node.get("boolop")?.word()? == "and" => {
                node.list("args")?.iter().try_for_each(|part| self.condition(part, reach))
            }
            Some(node) if node.kind == "SUBLINK" => self.sublink(node, Some(reach)),
            Some(node) => {
                self.equality(node, reach, &[]);
                self.read(item)
            }
            None => self.read(item),
        }
    }

    /// It has a `reach` if it is a condition itself, and not a part of some expression.
    pub(super) fn sublink(&mut self, link: &'t Node<'a>, reach: Option<&Reach>) -> Option<()> {
        let (kind, query) = (link.parse::<u8>("subLinkType")?, link.node("subselect")?);
        let needs_a_row = kind == EXISTS && query.lacks(ROWS_FROM_NOTHING)?;
        let outer = reach.filter(|_| needs_a_row).unwrap_or_default().iter();
        let outputs = self.query(query, &Vec::from_iter(outer.map(|&(up, at)| (up + 1, at))))?;
        if kind != EXISTS {
            outputs.iter().for_each(|output| self.shape.read(output));
        }
        if let Some(reach) = reach.filter(|_| kind == ANY) {
            self.equality(link.node("testexpr")?, reach, &outputs);
        }
        self.read(link.get("testexpr")?)
    }

    /// Does nothing for any other expression.
    fn equality(&mut self, node: &Node<'_>, reach: &Reach, subquery: &[Output]) -> Option<()> {
        let kind = Kind::of_equality(node.parse("opfuncid")?)?;
        let [left, right] = node.list("args")? else { return None };
        let (left, right) = (self.side(left.node()?, kind, reach, subquery)?, right.node()?);
        let right = match node.kind {
            "OPEXPR" => self.side(right, kind, reach, subquery)?,
            "SCALARARRAYOPEXPR" if node.parse("useOr")? => {
                Side { among: operand::array(right, kind).map(Among::Operands), ..Side::default() }
            }
            _ => return None,
        };
        let collation = node.parse("inputcollid")?;
        for (side, other) in [(&left, &right), (&right, &left)] {
            let Some(among) = &other.among else { continue };
            let condition = |&place| Condition { place, among: among.clone(), kind, collation };
            self.shape.conditions.extend(side.narrows.iter().map(condition));
        }
        Some(())
    }

    fn side(
        &self,
        node: &Node<'_>,
        kind: Kind,
        reach: &Reach,
        subquery: &[Output],
    ) -> Option<Side> {
        let node = uncast(node);
        let output = match node.kind {
            "VAR" => {
                let mut output = self.variable(node)?;
                if !reach.contains(&(node.parse("varlevelsup")?, node.parse("varno")?)) {
                    output.narrows.clear();
                }
                output
            }
            "PARAM" if node.parse::<u8>("paramkind")? == OF_SUBQUERY => {
                subquery.get(node.parse::<usize>("paramid")?.checked_sub(1)?)?.clone()
            }
            _ => {
                let among = operand::scalar(node, kind).map(Among::Operands);
                return Some(Side { among, ..Side::default() });
            }
        };
        Some(Side { narrows: output.narrows, among: output.origin.map(Among::Column) })
    }
}
