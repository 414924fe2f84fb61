//! What probes and awkward rows showed.

use super::{Context, rows};
use crate::card::{Column, Relation, Trigger, name};
use crate::ledger::{Kind, code};
use crate::observation::{
    Action, CodeStep, Probe, ProbeResult, Reply, RowFailure, RowTrials, Sender, ServerError,
    SqlState, ValueChange,
};
use crate::observation::{Contrast, Hazard};
use crate::rules::input::Completeness;
use crate::sql::effects;

impl<'a> Context<'a> {
    /// The probes that most likely go otherwise because of this statement.
    pub fn probes(&self) -> impl Iterator<Item = &'a ProbeResult> {
        let own = self
            .input
            .probes
            .iter()
            .filter(|result| result.culprit == self.input.position);
        own.inspect(|result| self.note(rows::probe(result)))
    }

    /// Whether a plainer probe of the same subject gets the same error, so that this one adds nothing.
    pub fn repeats_an_error(&self, result: &ProbeResult) -> bool {
        let message = |result: &ProbeResult| {
            result
                .after
                .reply
                .error()
                .map(|error| error.message.clone())
        };
        let mut plainer = self.input.probes.iter().filter(|other| {
            other.probe.subject == result.probe.subject && other.probe < result.probe
        });
        message(result).is_some() && plainer.any(|other| message(other) == message(result))
    }

    /// Whether an insert that names only the columns which a table used to require still works after the pull request.
    pub fn takes_old_inserts(&self, table: &str) -> bool {
        self.probe_of(table, &Action::InsertOfRequiredColumns)
            .is_some_and(|result| result.after.reply == Reply::Rows(1))
    }

    /// The migrator's probe, whichever statement it is put down to.
    pub fn probe_of(&self, subject: &str, action: &Action) -> Option<&'a ProbeResult> {
        let wanted = Probe {
            subject: subject.into(),
            sender: Sender::Migrator,
            action: action.clone(),
        };
        self.input
            .probes
            .iter()
            .find(|result| result.probe == wanted)
            .inspect(|result| self.note(rows::probe(result)))
    }

    /// Whether an error may only say that rehearsal lacks something: a part of the history, or of a platform.
    pub fn may_come_from_a_gap(&self, error: &ServerError, subject: &str) -> bool {
        let (base, end) = (self.input.base, self.input.end);
        let is_of = |card: &crate::card::Card, wanted: &str| {
            let has = |(name, relation): (&String, &Relation)| {
                name::last_part(name) == wanted || relation.column(wanted).is_some()
            };
            card.relations().any(has) || card.functions_named(wanted).next().is_some()
        };
        let mut quoted = error.quoted().map(name::last_part);
        if !error.may_lie_in_a_gap()
            || quoted.any(|missing| is_of(base, &missing) && !is_of(end, &missing))
        {
            return false;
        }
        // A library with a schema of its own, such as a job queue, installs that itself.
        if error.sqlstate == SqlState::INVALID_SCHEMA_NAME
            && error.quoted().all(|schema| !base.schemas.contains(schema))
        {
            return true;
        }
        let is_on_the_platform = |schema: &&str| {
            let prefix = format!("{schema}.");
            error.names(schema) || error.context.contains(&prefix) || subject.starts_with(&prefix)
        };
        // The application may have a search path of its own, or make a temporary table first.
        let is_elsewhere = |missing: &str| {
            let makes_it = |definition: &str| {
                definition.to_lowercase().contains("create temp") && definition.contains(missing)
            };
            end.relations()
                .any(|(name, _)| name::last_part(name) == missing)
                || end
                    .functions
                    .values()
                    .any(|function| makes_it(&function.definition))
        };
        let has_own_path = end
            .functions
            .get(subject)
            .is_some_and(|function| function.fixed_search_path);
        self.input.completeness != Completeness::Complete
            || self
                .input
                .settings
                .platform
                .is_some_and(|platform| platform.schemas.iter().any(is_on_the_platform))
            || error.message.starts_with("relation ")
                && !has_own_path
                && error.quoted().any(is_elsewhere)
    }

    /// The columns behind a violated constraint, if the probe gave none of them a value. Each comes with its former self.
    pub fn unsupplied_columns(
        &self,
        result: &ProbeResult,
    ) -> Option<Vec<(&'a Column, Option<&'a Column>)>> {
        let error = result.after.reply.error()?;
        let table = error.table.as_ref()?;
        let versions = self.relation_named(table);
        let columns = error.columns_behind(versions.end?);
        let is_another_table = !self
            .input
            .end
            .with_ancestors(table)
            .any(|own| *own == *result.probe.subject);
        let is_unsupplied =
            |column: &&Column| is_another_table || result.after.unsupplied.contains(&column.name);
        if columns.is_empty() || !columns.iter().all(is_unsupplied) {
            return None;
        }
        Some(
            columns
                .into_iter()
                .map(|column| {
                    (
                        column,
                        versions.base.and_then(|old| old.column(&column.name)),
                    )
                })
                .collect(),
        )
    }

    pub fn is_anonymous(&self, sender: &Sender) -> bool {
        self.input.settings.platform.is_some_and(
            |platform| matches!(sender, Sender::Role(role) if role == platform.anonymous_role),
        )
    }

    /// The bodies of the triggers that a write to a table fires after the pull request.
    pub fn trigger_functions(&self, table: &str, verb: &str) -> Vec<&'a str> {
        let triggers = self
            .relation_named(table)
            .end
            .into_iter()
            .flat_map(|table| table.triggers.values());
        let mut definitions = Vec::new();
        for trigger in triggers
            .filter(|trigger| trigger.fires_on(verb) && trigger.definition.contains(" BEFORE "))
        {
            for (signature, function) in self.input.end.functions_named(&trigger.function()) {
                self.note(rows::definition(signature));
                definitions.push(function.definition.as_str());
            }
        }
        definitions
    }

    /// The columns to which a trigger's function gives values in production, if it does nothing else.
    pub fn columns_filled_by(&self, trigger: &Trigger) -> Option<Vec<String>> {
        effects::columns_filled_by(trigger, self.input.base)
    }

    pub fn row_failures(&self) -> impl Iterator<Item = &'a RowFailure> {
        self.input
            .observation
            .row_trials
            .failures
            .iter()
            .inspect(|failure| self.note(rows::row_failure(failure)))
    }

    /// Both runs of each are cited.
    pub fn contrasts(&self, hazard: Hazard) -> impl Iterator<Item = &'a Contrast> {
        let own = self
            .input
            .observation
            .contrasts
            .iter()
            .filter(move |contrast| contrast.hazard == hazard);
        own.inspect(|contrast| {
            rows::contrast(&self.input.statement.place(), contrast)
                .into_iter()
                .for_each(|row| self.note(row))
        })
    }

    /// Whether the planner proves a check that it adds from those that production has.
    pub fn is_implied_by_old_checks(&self, check: &str) -> bool {
        self.input.observation.implied_checks.contains(check)
    }

    pub fn value_changes(&self) -> impl Iterator<Item = &'a ValueChange> {
        self.input
            .observation
            .row_trials
            .value_changes
            .iter()
            .inspect(|change| self.note(rows::value_change(change)))
    }

    /// The trials, if the statement met every awkward row that was thought of and ran on the ordinary ones.
    pub fn complete_trials(&self) -> Option<&'a RowTrials> {
        let observation = self.input.observation;
        if !observation.row_trials.are_complete || observation.data_fault.is_some() {
            return None;
        }
        Some(&observation.row_trials)
    }

    /// Whether an earlier statement of the pull request updates a table or deletes from it.
    pub fn is_tidied_first(&self, table: &str) -> bool {
        self.input
            .observation
            .row_trials
            .tidied_tables
            .contains(&table.into())
    }

    /// The limit that ended the trials before they had all been made.
    pub fn limit_of_trials(&self) -> Option<&'a str> {
        self.input.observation.row_trials.cut_short_by.as_deref()
    }

    /// The steps of its code that production may run and rehearsal could not.
    pub fn unseen_steps(&self) -> impl Iterator<Item = &'a (CodeStep, Option<ServerError>)> {
        self.input
            .observation
            .unseen_steps
            .iter()
            .inspect(|(CodeStep { line, text }, _)| {
                self.note(rows::observed(
                    Kind::UntakenBranch,
                    format!("{}:{line}", self.input.statement.path),
                    text,
                ));
            })
    }
}

/// For messages, such as "an insert into `public.orders` as `app`".
pub fn describe_probe(probe: &Probe) -> String {
    let subject = code(&probe.subject);
    let what = match &probe.action {
        Action::Read => format!("a read of {subject}"),
        Action::Insert => format!("an insert into {subject}"),
        Action::Update => format!("an update of {subject}"),
        Action::UpdateThatShows => format!("an update of {subject} that is read back"),
        Action::Delete => format!("a delete from {subject}"),
        Action::DeleteOfParent(parent) => {
            format!("a delete from {} that cascades to {subject}", code(parent))
        }
        Action::Call => format!("a call of {subject}"),
        Action::InsertOfRequiredColumns => {
            format!("an insert into {subject} that leaves out its optional columns")
        }
        Action::InsertOfOldColumns => {
            format!("an insert into {subject} that names its old columns")
        }
        Action::Filter(column) => {
            format!(
                "a comparison of {} with a value of its old type",
                code(name::member(&probe.subject, column))
            )
        }
        Action::RefreshConcurrently => format!("a concurrent refresh of {subject}"),
        Action::InsertOfWiderValue(column) => {
            format!(
                "an insert into {subject} with a {} that its old type could not hold",
                code(column)
            )
        }
        Action::InsertOf { column, value } => {
            format!(
                "an insert into {subject} with {}",
                code(format!("{column} = {value}"))
            )
        }
        Action::UpdateTo { column, value } => {
            format!(
                "an update of {subject} to {}",
                code(format!("{column} = {value}"))
            )
        }
        Action::CountRows => format!("a count of the rows of {subject}"),
        Action::DrawKey(column) => format!(
            "the next value for {}",
            code(name::member(&probe.subject, column))
        ),
        Action::CountValues(column) => {
            format!(
                "a count of the distinct values of {}",
                code(name::member(&probe.subject, column))
            )
        }
    };
    match &probe.sender {
        Sender::Migrator => what,
        sender => format!("{what} as {}", describe_sender(sender)),
    }
}

pub fn describe_sender(sender: &Sender) -> String {
    match sender {
        Sender::Role(role) => code(role),
        Sender::Migrator | Sender::Owner => "the owner".into(),
    }
}
