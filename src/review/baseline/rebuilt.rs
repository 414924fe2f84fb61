//! A fresh engine, and the replay of migrations on it.

use crate::engine::Extensions;
use crate::error::{Error, Result, ResultExt};
use crate::observation::Gap;
use crate::project::migration::MigrationFile;
use crate::rehearsal::{Sandbox, Setup};
use crate::review::Machine;
use crate::review::plan::Schema;
use crate::sql::script::Script;

pub struct Rebuilt {
    pub sandbox: Sandbox,
    pub gaps: Vec<Gap>,
    /// The cache's key for the history that it holds.
    pub key: Option<String>,
}

pub fn setup<'a>(schema: &'a Schema, machine: Machine<'a>) -> Result<Setup<'a>> {
    let engine = schema
        .engine
        .as_ref()
        .ok_or(Error::machine("no PostgreSQL engine is available"))?;
    Ok(Setup {
        engine,
        settings: &schema.settings,
        pin: schema.pin,
        cache: machine.cache,
    })
}

impl Rebuilt {
    /// A database with only what the tool and `setup` provide.
    pub fn start(schema: &Schema, machine: Machine, extensions: Extensions) -> Result<Self> {
        (machine.progress)("Starting PostgreSQL");
        let mut sandbox = Sandbox::start(setup(schema, machine)?, extensions)?;
        let mut gaps = Vec::new();
        for (name, script) in &schema.foundation {
            gaps.extend(sandbox.replay(name, script)?);
        }
        Ok(Self {
            sandbox,
            gaps,
            key: None,
        })
    }

    /// Sends the statements that failed again, for as long as that closes a gap.
    pub fn retry_gaps(&mut self, schema: &Schema, files: &[MigrationFile]) -> Result<()> {
        let mut failed = Vec::new();
        for file in if self.gaps.is_empty() { &[] } else { files } {
            let script = schema.load(file).readable()?.unwrap_or_default();
            failed.extend(
                script
                    .statements()
                    .filter(|one| self.gaps.iter().any(|gap| gap.path == one.place()))
                    .cloned(),
            );
        }
        loop {
            let count = failed.len();
            for statement in std::mem::take(&mut failed) {
                let place = statement.place();
                let script = Script::unwrapped(vec![statement]);
                if !self.sandbox.replay(&place, &script)?.is_empty() {
                    failed.extend(script.statements().cloned());
                } else if let Some(closed) = self.gaps.iter().position(|gap| gap.path == place) {
                    self.gaps.remove(closed);
                }
            }
            if failed.len() == count {
                return Ok(());
            }
        }
    }

    pub fn replay(
        &mut self,
        schema: &Schema,
        files: &[MigrationFile],
        machine: Machine,
    ) -> Result<()> {
        for (number, file) in (1..).zip(files) {
            (machine.progress)(&format!(
                "Replaying {number} of {}: {}",
                files.len(),
                file.path
            ));
            if file.is_code {
                self.gaps
                    .push(Gap::new(&file.path, "it is not written in SQL"));
                continue;
            }
            match schema.load(file).readable()? {
                Ok(script) => self.gaps.extend(self.sandbox.replay(&file.path, &script)?),
                Err(cause) => self.gaps.push(Gap::new(&file.path, cause)),
            }
        }
        Ok(())
    }
}
