//! `capture`: runs a team's own migrate command against our engine, and records what it sends.
//!
//! One run is not enough. A migration's name comes after its statements, a framework's transactions depend on what is
//! pending, and a loop sends nothing on an empty table. So the first run, on an empty database, gives the history. The
//! second finds that history applied and invented rows in its tables, as it would find production. Where the history is
//! remembered from an earlier capture, the first run starts from it, and is left out if no new migration touches rows.

mod added;
pub mod confinement;
mod conversation;
mod cut;
mod extensions;
pub mod keeper;
mod masking;
mod memory;
mod migrations;
mod proxy;
mod run;
pub mod secrets;
mod sharing;
mod sources;
mod spelling;
mod transcript;
mod wire;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};

use crate::engine::cache;
use crate::engine::fetch::lock::extension_that_brings;
use crate::observation::{Gap, missing_extension};
use crate::project::code::{self};
use crate::project::config::Config;
use crate::project::path::parent;
use crate::project::recording::{self, Applied, Recording, Unshown};
use crate::rehearsal::Sandbox;
use crate::review::{self, Machine, Request, Rows};
use cut::{Cutter, Role, Segment};
use keeper::Invocation;
use memory::{Entry, Memory};
use migrations::Migrations;
pub use run::NEVER_CONNECTED;
use run::Run;
use sources::Sources;

pub const AFTER_THE_LAST: &str = "what follows the last migration";
const OF_THE_FRAMEWORK: &[Role] = &[Role::Setting, Role::Housekeeping];
const REPLAYED: &[Role] = &[Role::Work, Role::Setting, Role::Housekeeping, Role::Stamp];

pub struct Capture<'a> {
    pub request: &'a Request<'a>,
    pub invocation: Invocation<'a>,
    /// A shell command that builds the base, and a function that checks the base out under a directory and says where.
    pub before: Option<(&'a str, CheckOut<'a>)>,
    /// It is told of each run.
    pub announce: &'a dyn Fn(&str),
}

pub type CheckOut<'a> = &'a dyn Fn(&Path) -> Result<PathBuf>;

#[derive(Debug, thiserror::Error)]
#[error("the command creates the extension {0}")]
struct MissingExtension(String);

impl<'a> Capture<'a> {
    /// Neither the recording nor an error holds a value from the command's environment.
    pub fn record(&self) -> Result<Recording> {
        let secrets = self.invocation.secrets;
        let mut recording = self
            .record_on_a_fit_engine()
            .map_err(|error| anyhow!(secrets.mask_output(&format!("{error:#}"))))?;
        let found = masking::secrets_in(&recording, secrets, self.request.head);
        masking::mask(&mut recording, &found);
        Ok(recording)
    }

    /// Only the command's run shows what it needs of the engine, so it starts again once that is known.
    fn record_on_a_fit_engine(&self) -> Result<Recording> {
        let mut engines = self.request.machine.engines.clone();
        loop {
            let machine = Machine {
                engines: &engines,
                ..self.request.machine
            };
            let request = &Request {
                id: self.request.id.clone(),
                machine,
                ..*self.request
            };
            let error = match (Capture { request, ..*self }).record_as_sent() {
                Err(error) => error,
                recording => return recording,
            };
            if let Some(MissingExtension(name)) = error.downcast_ref() {
                engines.always.extensions.insert(name.clone());
            } else if error.is::<proxy::NeedsANativeEngine>() && !engines.always.real_server {
                engines.always.real_server = true;
            } else {
                return Err(error);
            }
            (self.announce)(&format!("Starting again on another engine, since {error}"));
        }
    }

    fn record_as_sent(&self) -> Result<Recording> {
        let sources = Sources::new(self.request.head);
        let mut cutter = Cutter::new(
            Config::read(self.request.base)?
                .bookkeeping_table
                .as_deref(),
        );
        let seen = self
            .request
            .head
            .paths()
            .iter()
            .filter(|path| code::may_be_run_by_a_framework(path))
            .cloned()
            .collect();
        let mut recording = Recording {
            format: recording::FORMAT,
            seen,
            has_met_rows: true,
            ..Recording::default()
        };
        let (mut memory, mut on_rows) = (Memory::default(), None);
        if let Some((command, check_out)) = self.before {
            let run = self.build_the_base(&recording, command, check_out)?;
            recording.set_history(
                cutter
                    .cut(&run)
                    .iter()
                    .map(|segment| applied(segment, None, REPLAYED))
                    .collect(),
            );
        } else if let Some(mut remembered) = self
            .place_of_memory()
            .and_then(|place| cache::read_json::<Memory>(&place))
        {
            remembered.keep_what_holds(|path| self.hash_of(path).filter(|_| !self.is_added(path)));
            let own_cutter = Cutter::new(Some(&remembered.table));
            let mut resumed = Recording {
                bookkeeping: own_cutter.own_tables(),
                ..Recording::default()
            };
            resumed.set_history(remembered.history());
            let (sandbox, gaps) = self.database_and_gaps(&resumed, Rows::Invented)?;
            if gaps.is_empty() && !remembered.entries.is_empty() {
                (self.announce)("Run on the old migrations, as recorded before, and invented rows");
                on_rows = Some(Migrations::of(self.run(sandbox)?, &own_cutter, &sources));
                (memory, cutter) = (remembered, own_cutter);
                recording.set_history(resumed.history);
            }
        }

        // It stands for the second run only if it has found nothing but the new migrations pending.
        let on_rows = on_rows.filter(|run| run.has_only(|path| self.is_added(path)));
        let run = match &on_rows {
            Some(migrations) if migrations.run.status.success() && !migrations.touch_rows() => {
                migrations.run.clone()
            }
            _ => {
                (self.announce)("First run, without rows");
                self.run(self.database(&recording, Rows::None)?)?
            }
        };
        cutter.settle_on_first_of(&run);
        recording.bookkeeping = cutter.own_tables();
        let mut first = Migrations::of(run, &cutter, &sources);
        let added = self.added_migrations(&first);
        self.name_failed_migration(&mut first, &added, &memory)?;
        let has_a_base = self.before.is_some() || !memory.entries.is_empty();
        let stamped = if has_a_base {
            BTreeSet::new()
        } else {
            self.stamped_directories(&first, &added)
        };
        let can_be_shown = |path: &&str| !stamped.contains(parent(path));
        let has_new_ones = first
            .paths
            .iter()
            .flatten()
            .filter(|path| added.contains(**path))
            .any(can_be_shown);
        let has_older_ones =
            !has_a_base || self.before.is_none() && !first.has_only(|path| added.contains(path));
        let mut sandbox = None;
        if has_older_ones {
            sandbox =
                self.extend_history(&mut recording, &mut memory, &first, &added, has_new_ones)?;
            if first.run.status.success()
                && stamped.is_empty()
                && (has_a_base || first.have_work_of_their_own())
            {
                self.remember(
                    &recording,
                    Memory {
                        table: recording.bookkeeping[0].clone(),
                        ..memory
                    },
                );
            }
        }
        if has_new_ones {
            let mut second = match on_rows.filter(|_| !has_older_ones) {
                Some(second) => second,
                None => {
                    let sandbox =
                        sandbox.map_or_else(|| self.database(&recording, Rows::Invented), Ok)?;
                    (self.announce)("Second run, on the old migrations and invented rows");
                    Migrations::of(self.run(sandbox)?, &cutter, &sources)
                }
            };
            if has_failed_on_invented_values(&second.run) {
                (self.announce)("That failed on the invented rows. Second run again, without them");
                recording.has_met_rows = false;
                second = Migrations::of(
                    self.run(self.database(&recording, Rows::None)?)?,
                    &cutter,
                    &sources,
                );
            }
            recording.migrations = second.new_ones(&first, &added, self.request.head)?;
            recording
                .migrations
                .retain(|migration| can_be_shown(&migration.path.as_str()));
        }
        for path in added.iter().filter(|path| {
            recording
                .migrations
                .iter()
                .all(|shown| shown.path != **path)
        }) {
            recording.unshown.push(Unshown {
                path: (*path).to_owned(),
                is_only_stamped: !can_be_shown(path),
            });
        }
        Ok(recording)
    }

    fn build_the_base(
        &self,
        recording: &Recording,
        command: &str,
        check_out: CheckOut,
    ) -> Result<Run> {
        let sandbox = self.database(recording, Rows::None)?;
        let directory = check_out(&sandbox.directory().join("base"))?;
        (self.announce)("Building the base with --before");
        let command = &["sh".into(), "-c".into(), command.into()];
        let run = self.run_as(
            Invocation {
                command,
                directory: &directory,
                ..self.invocation
            },
            sandbox,
        )?;
        ensure!(
            run.status.success(),
            "the command of --before failed ({}); its output is above",
            run.status
        );
        Ok(run)
    }

    fn place_of_memory(&self) -> Option<PathBuf> {
        memory::place(
            self.request.machine.cache,
            self.invocation,
            self.request.head,
        )
    }

    fn hash_of(&self, path: &str) -> Option<String> {
        memory::hash_with_imports(self.request.head, path)
    }

    /// A value from the environment must not reach the cache.
    fn remember(&self, recording: &Recording, memory: Memory) {
        let has_secrets =
            !masking::secrets_in(recording, self.invocation.secrets, self.request.head).is_empty();
        if let Some(place) = self.place_of_memory().filter(|_| !has_secrets) {
            cache::write_json(&place, &memory);
        }
    }

    fn run(&self, sandbox: Sandbox) -> Result<Run> {
        self.run_as(self.invocation, sandbox)
    }

    fn run_as(&self, invocation: Invocation, sandbox: Sandbox) -> Result<Run> {
        let run = run::run(invocation, sandbox)?;
        let missing = run
            .fatal_error
            .as_ref()
            .and_then(|error| missing_extension(&error.message));
        if let Some(name) = missing.and_then(extension_that_brings)
            && !self
                .request
                .machine
                .engines
                .always
                .extensions
                .contains(name)
        {
            bail!(MissingExtension(name.to_owned()));
        }
        Ok(run)
    }

    fn database(&self, recording: &Recording, rows: Rows) -> Result<Sandbox> {
        Ok(self.database_and_gaps(recording, rows)?.0)
    }

    /// The command must find the history's real values again, and those must not reach the cache.
    fn database_and_gaps(&self, recording: &Recording, rows: Rows) -> Result<(Sandbox, Vec<Gap>)> {
        let Request {
            id, head, machine, ..
        } = self.request;
        let may_be_cached =
            masking::secrets_in(recording, self.invocation.secrets, *head).is_empty();
        let machine = Machine {
            cache: machine.cache.filter(|_| may_be_cached),
            ..*machine
        };
        let request = Request {
            id: id.clone(),
            machine,
            ..*self.request
        };
        Ok(review::database_for_capture(
            &request,
            recording,
            self.some_new_migration(),
            rows,
        )?)
    }

    /// Adds the old migrations of a run to the history. With `is_tried`, it also returns a database that has them and invented rows.
    fn extend_history(
        &self,
        recording: &mut Recording,
        memory: &mut Memory,
        run: &Migrations,
        added: &BTreeSet<&str>,
        is_tried: bool,
    ) -> Result<Option<Sandbox>> {
        for (segment, path) in run.segments.iter().zip(&run.paths) {
            let is_new = path.is_some_and(|path| added.contains(path));
            let path = path.filter(|_| !is_new);
            memory.entries.push(Entry {
                applied: applied(
                    segment,
                    path,
                    if is_new { OF_THE_FRAMEWORK } else { REPLAYED },
                ),
                sha256: path.and_then(|path| self.hash_of(path)),
                closing: segment
                    .names
                    .is_empty()
                    .then(|| applied(segment, None, OF_THE_FRAMEWORK)),
            });
        }
        recording.set_history(memory.history());
        if !is_tried {
            return Ok(None);
        }
        let (sandbox, gaps) = self.database_and_gaps(recording, Rows::Invented)?;
        let Some(last) = memory
            .entries
            .last_mut()
            .filter(|_| gaps.iter().any(|gap| gap.path.starts_with(AFTER_THE_LAST)))
        else {
            return Ok(Some(sandbox));
        };
        // What a framework does at the end, as Django's `post_migrate`, may need what a new migration makes.
        last.applied = last.closing.clone().unwrap_or(last.applied.clone());
        recording.set_history(memory.history());
        Ok(None)
    }
}

/// The review tells whether real rows would do the same, and needs the rest of the migration for that.
fn has_failed_on_invented_values(run: &Run) -> bool {
    let is_about_values = |sqlstate: &str| {
        ["21", "22", "23", "P0"]
            .iter()
            .any(|class| sqlstate.starts_with(class))
    };
    !run.status.success()
        && run
            .fatal_error
            .as_ref()
            .is_none_or(|error| is_about_values(&error.sqlstate))
}

fn applied(segment: &Segment, path: Option<&str>, roles: &[Role]) -> Applied {
    // The other values of a stamp are times, which would make each recording another.
    let words: Vec<&str> = segment
        .names
        .iter()
        .map(String::as_str)
        .filter(|name| !name.contains(':'))
        .collect();
    let name = if segment.names.is_empty() {
        AFTER_THE_LAST.to_owned()
    } else {
        words.join(" ")
    };
    Applied {
        name: path.map_or(name, str::to_owned),
        sql: transcript::script(segment, roles),
    }
}
