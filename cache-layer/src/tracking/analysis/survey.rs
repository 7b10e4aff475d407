//! A first pass over a whole tree: which relations it names, and what it calls.

use std::collections::BTreeSet;

use super::operand::{self, Operand};
use super::tree::{Item, Node};
use crate::tracking::catalog::{Catalog, Effect};
use crate::tracking::key::{Kind, Oid};

/// Nodes whose value follows from their fields and from the functions that they name. Some have
/// two spellings, of which the shorter is that of versions before 15.
const UNDERSTOOD: &str = "\
    AGGREF ALIAS ARRAY ARRAYCOERCEEXPR ARRAYEXPR BOOLEANTEST BOOLEXPR CASE CASEEXPR CASETESTEXPR \
    CASEWHEN COALESCE COALESCEEXPR COERCETODOMAIN COERCEVIAIO COLLATE COLLATEEXPR COMMONTABLEEXPR \
    CONST CONVERTROWTYPEEXPR DISTINCTEXPR FIELDSELECT FROMEXPR FUNCEXPR GROUPINGFUNC GROUPINGSET \
    JOINEXPR JSONBEHAVIOR JSONCONSTRUCTOREXPR JSONEXPR JSONFORMAT JSONISPREDICATE JSONRETURNING \
    JSONVALUEEXPR MINMAX MINMAXEXPR NAMEDARGEXPR NULLIFEXPR NULLTEST OPEXPR PARAM QUERY \
    RANGETBLENTRY RANGETBLFUNCTION RANGETBLREF RELABELTYPE ROW ROWCOMPARE ROWCOMPAREEXPR ROWEXPR RTE \
    RTEPERMISSIONINFO SCALARARRAYOPEXPR SETOPERATIONSTMT SORTGROUPCLAUSE SQLVALUEFUNCTION SUBLINK \
    SUBSCRIPTINGREF TARGETENTRY VAR WHEN WINDOWCLAUSE WINDOWFUNC";

const SELECT: u8 = 1;

const CURRENT_SETTING: [Oid; 2] = [2077, 3294];
const SET_CONFIG: Oid = 2078;

/// What a statement takes from its session, beyond how it finds its tables and may read them.
#[derive(Default)]
pub(crate) struct SessionUse {
    /// Its result can differ with the role, the time zone or a format.
    pub(crate) built_in: bool,
    pub(crate) named: BTreeSet<String>,
    /// It may read settings that it does not name.
    pub(crate) any: bool,
}

#[derive(Default)]
pub(super) struct Survey {
    /// Views too.
    pub(super) relations: BTreeSet<Oid>,
    pub(super) effects: BTreeSet<Effect>,
    /// The functions that could read anything.
    pub(super) opaque: BTreeSet<String>,
    pub(super) has_unknown_node: bool,
    pub(super) session: SessionUse,
}

impl Survey {
    pub(super) fn visit(&mut self, item: &Item<'_>, catalog: &Catalog) {
        match item {
            Item::List(items) => items.iter().for_each(|item| self.visit(item, catalog)),
            Item::Node(node) => self.visit_node(node, catalog),
            Item::Null | Item::Word(_) => {}
        }
    }

    fn visit_node(&mut self, node: &Node<'_>, catalog: &Catalog) {
        self.has_unknown_node |= !UNDERSTOOD.split(' ').any(|kind| kind == node.kind);
        self.session.built_in |= matches!(node.kind, "SQLVALUEFUNCTION" | "COERCEVIAIO");
        if node.parse("funcid").is_some_and(|function| CURRENT_SETTING.contains(&function)) {
            let name = || operand::scalar(node.list("args")?.first()?.node()?, Kind::Text)?.pop();
            match name() {
                Some(Operand::Constant(name)) => _ = self.session.named.insert(name.to_lowercase()),
                _ => self.session.any = true,
            }
        }
        // A lock on rows counts too, since a hit would not take it.
        if node.kind == "QUERY"
            && (node.parse("commandType") != Some(SELECT)
                || node.lacks(&["utilityStmt", "rowMarks"]) != Some(true))
        {
            self.effects.insert(Effect::Writes);
        }
        for (name, value) in &node.fields {
            let words = value.list().unwrap_or(std::slice::from_ref(value)).iter();
            let oids = words.filter_map(|it| it.word()?.parse::<Oid>().ok()).filter(|&it| it != 0);
            match *name {
                "relid" => self.relations.extend(oids),
                "funcid" | "opfuncid" | "aggfnoid" | "winfnoid" => {
                    oids.for_each(|function| self.call(function, catalog));
                }
                "opno" | "opnos" | "eqop" | "sortop" => {
                    let functions = oids.filter_map(|it| catalog.functions.of_operator(it));
                    functions.for_each(|function| self.call(function, catalog));
                }
                _ => self.visit(value, catalog),
            }
        }
    }

    fn call(&mut self, function: Oid, catalog: &Catalog) {
        self.session.built_in |=
            function != SET_CONFIG && !catalog.functions.is_immutable(function);
        self.session.any |= catalog.functions.may_read_settings(function);
        let Some((effect, name)) = catalog.functions.effect(function) else { return };
        self.effects.insert(effect);
        if matches!(effect, Effect::ReadsAnyTable | Effect::ReadsUnlogged) {
            self.opaque.insert(name.into());
        }
    }
}
