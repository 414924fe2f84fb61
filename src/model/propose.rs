//! Pass one: the model proposes unknowns and guesses, and nothing else.

use askama::Template;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Brief, Model, Trouble, parse_reply};
use crate::card::keys::IndexShape;
use crate::card::name;
use crate::ledger::{Entry, Ids, Kind, Ledger, Question, Source, code};
use crate::rules::size_query;
use crate::sql::quote_literal;

const GUESSES: [Kind; 4] = [
    Kind::IndexExists,
    Kind::UniqueKey,
    Kind::ColumnNotNull,
    Kind::RowEstimate,
];
const UNKNOWNS: [Kind; 3] = [Kind::RowEstimate, Kind::Selectivity, Kind::HotTable];
const MOST_ITEMS: usize = 4;

#[derive(Template)]
#[template(path = "prompts/propose.txt", escape = "none")]
struct Prompt;

/// Whatever else the reply holds is never read.
#[derive(Deserialize)]
struct Reply {
    unknowns: Vec<Value>,
    #[serde(default, alias = "guesses")]
    assumptions: Vec<Value>,
}

fn schema() -> Value {
    let list = |kinds: &[Kind]| {
        let properties = json!({ "kind": { "type": "string", "enum": kinds }, "object": { "type": "string", "maxLength": 80 } });
        json!({ "type": "array", "maxItems": MOST_ITEMS, "items": { "type": "object", "properties": properties, "required": ["kind", "object"], "additionalProperties": false } })
    };
    let properties = json!({ "unknowns": list(&UNKNOWNS), "assumptions": list(&GUESSES) });
    json!({ "type": "object", "properties": properties, "required": ["unknowns", "assumptions"], "additionalProperties": false })
}

/// The items that have one of these kinds and a plain dotted identifier.
fn items<'a>(list: &'a [Value], kinds: &'a [Kind]) -> impl Iterator<Item = (Kind, &'a str)> {
    let is_identifier = |part: &str| {
        (1..=63).contains(&part.len())
            && part
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let item = move |item: &'a Value| {
        let kind = Kind::deserialize(&item["kind"])
            .ok()
            .filter(|kind| kinds.contains(kind))?;
        item["object"]
            .as_str()
            .filter(|object| object.split('.').count() <= 3 && object.split('.').all(is_identifier))
            .map(|object| (kind, object))
    };
    list.iter().filter_map(item).take(MOST_ITEMS)
}

impl Model {
    pub fn propose(
        &self,
        brief: &Brief,
        is_complete: bool,
        ledger: &mut Ledger,
        ids: &mut Ids,
    ) -> Result<(), Trouble> {
        let reply: Reply = self.complete(
            &Prompt.to_string(),
            &brief.data(ledger)?,
            Some(&schema()),
            0,
            parse_reply,
        )?;
        for (kind, object) in items(&reply.assumptions, &GUESSES) {
            let guess = Entry::new(Source::Model, kind, object);
            ledger.record(
                ids,
                if is_complete && brief.refutes(kind, object) {
                    guess.value("refuted by the card")
                } else {
                    guess
                },
            );
        }
        for (kind, object) in items(&reply.unknowns, &UNKNOWNS) {
            if let Some(question) = brief.question(kind, object, ledger) {
                ledger.ask(question);
            }
        }
        Ok(())
    }
}

impl Brief<'_> {
    /// The touched table, and the column, that a name means.
    fn touched(&self, object: &str) -> Option<(&str, Option<&str>)> {
        let is_it = |full: &str| {
            format!(".{}", full.replace('"', ""))
                .to_lowercase()
                .ends_with(&format!(".{}", object.to_lowercase()))
        };
        self.tables.iter().find_map(|table| {
            let column = self
                .card
                .relation(table)?
                .columns
                .iter()
                .find(|column| is_it(&name::member(table, &column.name)));
            if is_it(table) {
                Some((table.as_str(), None))
            } else {
                Some((table.as_str(), Some(column?.name.as_str())))
            }
        })
    }

    fn refutes(&self, kind: Kind, object: &str) -> bool {
        let last = object.rsplit('.').next().unwrap_or(object);
        let touched = self
            .touched(object)
            .and_then(|(table, column)| Some((self.card.relation(table)?, column)));
        let counts = |index: &IndexShape| kind == Kind::IndexExists || index.unique;
        match (kind, touched) {
            (Kind::IndexExists | Kind::UniqueKey, Some((table, column))) => {
                !table.all_indexes().iter().any(|index| {
                    counts(index)
                        && column.is_none_or(|column| index.leads_with_one_of(&[column.to_owned()]))
                })
            }
            (Kind::IndexExists | Kind::UniqueKey, None) => !self
                .card
                .relations()
                .flat_map(|(_, table)| table.all_indexes())
                .any(|index| counts(&index) && index.name.eq_ignore_ascii_case(last)),
            (Kind::ColumnNotNull, Some((table, Some(column)))) => table
                .column(column)
                .is_some_and(|column| column.not_null == Some(false)),
            _ => false,
        }
    }

    fn question(&self, kind: Kind, object: &str, ledger: &Ledger) -> Option<Question> {
        let (table, column) = self.touched(object)?;
        let sql = name::qualified_sql(table);
        let (object, text, query, value) = match (kind, column) {
            (Kind::Selectivity, Some(column)) => {
                let query = format!(
                    "SELECT count(*) FROM {sql} GROUP BY {} ORDER BY 1 DESC LIMIT 1;",
                    name::sql(column)
                );
                (
                    name::member(table, column),
                    "How many rows match one value of",
                    query,
                    "ROWS",
                )
            }
            (Kind::RowEstimate, None) => (
                table.to_owned(),
                "How many rows are in",
                size_query(table),
                "ROWS",
            ),
            (Kind::HotTable, None) => {
                let query = format!(
                    "SELECT n_tup_ins + n_tup_upd + n_tup_del FROM pg_stat_user_tables WHERE relid = {}::regclass;",
                    quote_literal(&sql)
                );
                (
                    table.to_owned(),
                    "Are there constant writes to",
                    query,
                    "true",
                )
            }
            _ => return None,
        };
        if ledger.given(kind).any(|row| row.entry.object == object) {
            return None;
        }
        Some(Question {
            name: format!("{object}_{kind}"),
            text: format!("{text} {}? A model raised this.", code(&object)),
            query: Some(query),
            assume: Some(format!("{kind} {object} {value}")),
            ..Question::default()
        })
    }
}
