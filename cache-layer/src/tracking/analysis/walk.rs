//! From a query's tree to its shape. Each step gives `None` for what it does not understand.

mod conditions;

use super::operand::uncast;
use super::shape::{Output, Place, Scan, Shape};
use super::tree::{Item, Node};

/// A `WITH` query is walked for each mention of it, so their number can grow exponentially.
const MOST_QUERIES: usize = 256;
const MOST_LEVELS: usize = 32;

/// With any of these, a row that an outer condition drops can still affect the rows that it keeps.
const BARRIERS: &[&str] =
    &["limitCount", "limitOffset", "hasWindowFuncs", "hasDistinctOn", "groupingSets"];

/// The relations whose rows a condition can drop, as levels up and a place in that range table.
type Reach = [(usize, usize)];

enum Relation {
    Table(usize),
    Derived(Vec<Output>),
    /// It has no table of its own, as a function or `VALUES`.
    Computed,
}

struct Level<'t, 'a> {
    query: &'t Node<'a>,
    relations: Vec<Relation>,
}

#[derive(Default)]
struct Walk<'t, 'a> {
    shape: Shape,
    /// The query being walked, after those that it is inside.
    levels: Vec<Level<'t, 'a>>,
    queries: usize,
    depth: usize,
}

pub(super) fn shape_of(query: &Node<'_>) -> Option<Shape> {
    let mut walk = Walk::default();
    walk.query(query, &[])?.iter().for_each(|output| walk.shape.read(output));
    Some(walk.shape)
}

impl<'t, 'a> Walk<'t, 'a> {
    /// `outer` is what its `WHERE` reaches beyond its own relations.
    fn query(&mut self, query: &'t Node<'a>, outer: &Reach) -> Option<Vec<Output>> {
        (self.queries, self.depth) = (self.queries + 1, self.depth + 1);
        (self.queries <= MOST_QUERIES && self.depth <= MOST_LEVELS).then_some(())?;
        self.levels.push(Level { query, relations: Vec::new() });
        for (index, entry) in (1..).zip(query.list("rtable")?) {
            let relation = self.relation(entry.node()?)?;
            self.levels.last_mut()?.relations.push(relation);
            for policy in entry.node()?.list("securityQuals")? {
                self.condition(policy, &[(0, index)])?;
            }
        }
        self.join(query.node("jointree")?, outer)?;
        for (name, value) in &query.fields {
            if !matches!(*name, "rtable" | "jointree" | "targetList" | "cteList") {
                self.read(value)?;
            }
        }
        let targets = query.list("targetList")?.iter().map(|target| self.target(target.node()?));
        let mut outputs = targets.collect::<Option<Vec<_>>>()?;
        let relations = self.levels.pop()?.relations;
        if let Some(operation) = query.get("setOperations")?.node() {
            outputs = self.set_operation(operation, &relations, outputs.len())?;
        }
        if !query.lacks(BARRIERS)? {
            outputs.iter_mut().for_each(|output| output.narrows.clear());
        }
        self.depth -= 1;
        Some(outputs)
    }

    fn target(&mut self, target: &'t Node<'a>) -> Option<Output> {
        let output = self.output(target.get("expr")?)?;
        // The query sorts, groups or tells rows apart by it.
        if target.parse::<u32>("ressortgroupref")? != 0 {
            self.shape.read(&output);
        }
        Some(output)
    }

    /// Its own targets name only the first branch.
    fn set_operation(
        &mut self,
        operation: &Node<'_>,
        branches: &[Relation],
        width: usize,
    ) -> Option<Vec<Output>> {
        let (mut outputs, concatenates) =
            (vec![Output::default(); width], is_union_all(operation)?);
        for branch in branches {
            let Relation::Derived(columns) = branch else { continue };
            columns.iter().for_each(|column| self.shape.read(column));
            for (output, column) in outputs.iter_mut().zip(columns).filter(|_| concatenates) {
                output.narrows.extend(&column.narrows);
            }
        }
        Some(outputs)
    }

    fn relation(&mut self, entry: &'t Node<'a>) -> Option<Relation> {
        let outputs = |walk: &mut Self, field| {
            entry.list(field)?.iter().map(|it| walk.output(it)).collect::<Option<Vec<_>>>()
        };
        Some(match entry.parse("rtekind")? {
            // Before version 16, an expanded view mentions itself.
            0 if entry.get("relkind")?.word()? == "v" => Relation::Computed,
            0 => {
                let scan = Scan { table: entry.parse("relid")?, columns: Default::default() };
                self.shape.scans.push(scan);
                Relation::Table(self.shape.scans.len() - 1)
            }
            1 => Relation::Derived(self.query(entry.node("subquery")?, &[])?),
            2 => Relation::Derived(outputs(self, "joinaliasvars")?),
            3 => self.read(entry.get("functions")?).map(|()| Relation::Computed)?,
            5 => self.read(entry.get("values_lists")?).map(|()| Relation::Computed)?,
            6 if entry.parse("self_reference")? => Relation::Computed,
            6 => Relation::Derived(self.with_query(entry)?),
            9 => {
                let groups = outputs(self, "groupexprs")?;
                groups.iter().for_each(|group| self.shape.read(group));
                Relation::Derived(groups)
            }
            _ => return None,
        })
    }

    /// Walks a `WITH` query from the level that defines it.
    fn with_query(&mut self, entry: &Node<'a>) -> Option<Vec<Output>> {
        let (name, level) = (entry.get("ctename")?.word()?, self.level(entry, "ctelevelsup")?);
        let mut definitions = self.levels[level].query.list("cteList")?.iter().flat_map(Item::node);
        let definition =
            definitions.find(|it| it.get("ctename").and_then(Item::word) == Some(name))?;
        let inner = self.levels.split_off(level + 1);
        let mut outputs = self.query(definition.node("ctequery")?, &[])?;
        self.levels.extend(inner);
        // A row that is dropped from the result may have led to one that is kept.
        if definition.parse("cterecursive")? {
            outputs.fill(Output::default());
        }
        Some(outputs)
    }

    fn level(&self, node: &Node<'_>, field: &str) -> Option<usize> {
        self.levels.len().checked_sub(node.parse::<usize>(field)? + 1)
    }

    /// A plain column is read only once something uses it. Any other expression is read at once.
    fn output(&mut self, expression: &'t Item<'a>) -> Option<Output> {
        let Some(variable) = expression.node().map(uncast).filter(|it| it.kind == "VAR") else {
            return self.read(expression).map(|()| Output::default());
        };
        let mut output = self.variable(variable)?;
        if variable.parse::<usize>("varlevelsup")? > 0 {
            output.narrows.clear();
        }
        Some(output)
    }

    fn variable(&self, variable: &Node<'_>) -> Option<Output> {
        let relations = &self.levels[self.level(variable, "varlevelsup")?].relations;
        let relation = relations.get(variable.parse::<usize>("varno")?.checked_sub(1)?)?;
        Some(match (relation, variable.parse::<i16>("varattno")?) {
            (&Relation::Table(scan), column) => {
                let place = Place { scan, column };
                Output { narrows: vec![place], origin: Some(place), reads: vec![place] }
            }
            (Relation::Derived(outputs), 0) => Output {
                reads: outputs.iter().flat_map(|output| &output.reads).copied().collect(),
                ..Output::default()
            },
            (Relation::Derived(outputs), column) => {
                outputs.get(usize::try_from(column - 1).ok()?)?.clone()
            }
            (Relation::Computed, _) => Output::default(),
        })
    }

    /// Notes every column that an expression uses.
    fn read(&mut self, item: &'t Item<'a>) -> Option<()> {
        match item {
            Item::Null | Item::Word(_) => {}
            Item::List(items) => items.iter().try_for_each(|item| self.read(item))?,
            Item::Node(node) if node.kind == "VAR" => self.shape.read(&self.variable(node)?),
            Item::Node(node) if node.kind == "SUBLINK" => self.sublink(node, None)?,
            Item::Node(node) if node.kind == "QUERY" => return None,
            Item::Node(node) => node.fields.iter().try_for_each(|(_, value)| self.read(value))?,
        }
        Some(())
    }
}

fn is_union_all(operation: &Node<'_>) -> Option<bool> {
    const UNION: u8 = 1;
    Some(
        operation.kind == "RANGETBLREF"
            || operation.parse::<u8>("op")? == UNION
                && operation.parse("all")?
                && is_union_all(operation.node("larg")?)?
                && is_union_all(operation.node("rarg")?)?,
    )
}
