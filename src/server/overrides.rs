//! An override covers the objections that were on show when it was written, and nothing else.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::command::{self, Command};
use super::declarations::origin;
use super::error::Result;
use super::job::Attempt;
use crate::ledger::code;
use crate::sql::sha256;
use crate::store::{CommandState, StoredCommand};

/// Something in a review that keeps its check from success.
struct Objection {
    /// Its place and its rule, which stay the same from release to release.
    kind: Value,
    words: Value,
}

/// From a report in JSON, since stored reviews have no other form.
fn objections_in(report: &Value) -> Vec<Objection> {
    fn list(value: &Value) -> impl Iterator<Item = &Value> {
        value.as_array().into_iter().flatten()
    }
    let mut found = Vec::new();
    for subject in list(&report["files"]).chain(list(&report["statements"])) {
        let mut add = |name: &Value, words: &Value| {
            let kind = json!([
                subject["path"],
                subject["line"],
                name,
                subject["run"]["sqlstate"]
            ]);
            found.push(Objection {
                kind,
                words: words.clone(),
            });
        };
        for finding in
            list(&subject["ledger"]["findings"]).filter(|finding| finding["severity"] == "blocking")
        {
            add(&finding["claim"], &finding["message"]);
        }
        for question in
            list(&subject["ledger"]["questions"]).filter(|question| question["deciding"] == true)
        {
            add(&question["name"], &question["text"]);
        }
    }
    for file in list(&report["not_reviewed"]).filter(|file| file["effect"] != "none") {
        found.push(Objection {
            kind: file["path"].clone(),
            words: file["reason"].clone(),
        });
    }
    found
}

/// What the store keeps of a review for its overrides. `tool_files` is a digest of the changed journals and plans.
pub fn fingerprints(report: &Value, tool_files: &str) -> BTreeSet<String> {
    let fingerprint =
        |objection: &Objection| sha256(&json!([objection.kind, objection.words]).to_string());
    objections_in(report)
        .iter()
        .map(fingerprint)
        .chain([tool_files.to_owned()])
        .collect()
}

impl Attempt<'_> {
    /// Who has overridden a review and why.
    pub(super) async fn override_of(
        &self,
        report: &Value,
        sql_digest: &str,
        objections: &BTreeSet<String>,
    ) -> Result<Option<String>> {
        let commands = self.service.store.commands(self.target).await?;
        let is_for_this_sql = |stored: &&StoredCommand| {
            stored.state == CommandState::Accepted && stored.sql_digest == sql_digest
        };
        for stored in commands.iter().rev().filter(is_for_this_sql) {
            let Ok(Command::Override(reason)) = command::parse(&stored.line, &origin(stored))
            else {
                continue;
            };
            let covers = match serde_json::from_str::<BTreeSet<String>>(&stored.objections) {
                Ok(covered) => objections.is_subset(&covered),
                Err(_) => self.is_covered_without_fingerprints(stored, report).await?,
            };
            if covers {
                return Ok(Some(format!("{}: {}", code(origin(stored)), code(reason))));
            }
        }
        Ok(None)
    }

    /// For an override of a review of store version 1, whose release worded its findings in another way.
    async fn is_covered_without_fingerprints(
        &self,
        stored: &StoredCommand,
        report: &Value,
    ) -> Result<bool> {
        let Some(seen) = self
            .service
            .store
            .review_on_show(self.target, stored.said_at)
            .await?
        else {
            return Ok(false);
        };
        let covered = objections_in(&seen.report);
        Ok(objections_in(report)
            .iter()
            .all(|objection| covered.iter().any(|old| old.kind == objection.kind)))
    }
}
