//! `sqlvouch capture`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::change::{Place, with_what_was_left_out};
use super::review::{Format, exit_code, show};
use super::{environment, warn};
use crate::capture::keeper::Invocation;
use crate::capture::secrets::Secrets;
use crate::capture::{Capture, CheckOut, confinement};
use crate::project::files::Merged;
use crate::project::git;
use crate::project::recording::{self, Recording};
use crate::review::{self, Machine, Request, Scope};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    place: Place,
    /// A shell command that builds the base branch's schema in a checkout of it, for a command that only stamps
    #[arg(long, value_name = "COMMAND")]
    before: Option<String>,
    /// Also write the recording, which the App takes from CI
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// How long the command may neither end nor use the database
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    timeout: u32,
    /// Let the command reach whatever its settings name, also a real database. Where it cannot be confined, it runs only with this
    #[arg(long)]
    unconfined: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Your migrate command. It finds the database in DATABASE_URL and the PG variables
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { place, command, .. } = arguments;
    let (root, assumed) = (place.root_in_git()?, place.assumed()?);
    if !arguments.unconfined {
        confinement::check()?;
    }
    let confined_since = (!arguments.unconfined).then(SystemTime::now);
    let directory = place.repo.as_deref().unwrap_or(Path::new("."));
    let model = environment::endpoint()?
        .map(environment::model)
        .transpose()?;
    let checkout = git::checkout(&root, place.base.as_deref())
        .context("`capture` tells the new migrations from the old by git")?;
    let check_out: CheckOut = &|destination| {
        git::write_merge_base(&root, &checkout.base, destination)?;
        Ok(destination.join(git::prefix(directory)?))
    };
    let secrets = &secrets_around(directory)?;
    let patience = Duration::from_secs(arguments.timeout.into());
    let (review, recording) = environment::on_this_machine(|machine| {
        // The command sees the working tree, and so none of what the base branch has gained since.
        let own_files = Merged::new(&checkout.fork, &checkout.working_tree, &checkout.changed);
        let plain = Request::of_paths(&checkout.tip, &checkout.changed, machine);
        let request = Request {
            head: &own_files,
            scope: Scope::Branch,
            assumed: &assumed,
            ..plain
        };
        let request = Request {
            machine: Machine {
                progress: &|_| {},
                ..machine
            },
            ..request
        };
        let capture = Capture {
            request: &request,
            invocation: Invocation {
                command,
                directory,
                patience,
                confined_since,
                secrets,
            },
            before: arguments
                .before
                .as_deref()
                .map(|before| (before, check_out)),
            announce: &|run| warn(&format!("sqlvouch: {run}.")),
        };
        let recording = capture.record()?;
        let head = Merged::new(&checkout.tip, &checkout.working_tree, &checkout.changed)
            .since(&checkout.fork);
        let review = review::run(&Request {
            head: &head,
            recording: Some(&recording),
            model: model.as_ref(),
            machine,
            ..request
        })?;
        Ok((review, recording))
    })?;
    let review = with_what_was_left_out(review, &checkout)?;
    show(&review, arguments.format, &root)?;
    if let Some(path) = &arguments.record {
        write(recording, &root, path)
            .with_context(|| format!("cannot write the recording to {}", path.display()))?;
    }
    Ok(exit_code(&review))
}

/// Those of our own environment, and of the files that a command in this directory may load into its own.
fn secrets_around(directory: &Path) -> Result<Arc<Secrets>> {
    let secrets = Secrets::default();
    let text = |bytes: OsString| bytes.to_string_lossy().into_owned();
    secrets.learn(std::env::vars_os().map(|(name, value)| (text(name), text(value))));
    for file in git::environment_files(directory)? {
        secrets.learn_from_file(&file);
    }
    Ok(secrets.into())
}

fn write(mut recording: Recording, root: &Path, path: &Path) -> Result<()> {
    recording.commits = git::head_commits(root)?;
    recording.move_under(&git::prefix(root)?);
    let json = serde_json::to_vec(&recording)?;
    ensure!(
        json.len() <= recording::LARGEST,
        "it is larger than the limit of {} MB",
        recording::LARGEST >> 20
    );
    Ok(std::fs::write(path, json)?)
}
