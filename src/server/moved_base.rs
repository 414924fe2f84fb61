//! When a base branch moves, the pull requests whose reviews that may change are reviewed again.

use std::collections::BTreeMap;
use std::time::Duration;

use super::attempt::Attempt;
use super::error::Result;
use super::{Service, trees};
use crate::error::{Error, ResultExt};
use crate::github::{Objects, Tree};
use crate::project::Project;
use crate::store::{OpenPull, Priority, Subject, Target, Work};

/// After these we stop asking what has changed, and review them all.
const ATTEMPTS_TO_COMPARE: i64 = 3;

/// What a move did to the reviews that were made before it.
struct Outdated {
    with_sql: bool,
    without_sql: bool,
}

/// The job that looks at a branch. It waits a moment, so that a burst of merges is one move.
pub(super) fn work(service: &Service, target: &Target, branch: &str) -> Work {
    let priority = Priority::Background(service.settings.retry * 3);
    Work {
        targets: vec![target.about(Subject::Base(branch.to_owned()))],
        priority,
        ..Work::default()
    }
}

impl Attempt<'_> {
    pub(super) async fn follow_base(&self, branch: &str) -> Result<()> {
        let store = &self.service.store;
        let mut by_old_base: BTreeMap<String, Vec<OpenPull>> = BTreeMap::new();
        for pull in store
            .open_pulls(self.target)
            .await?
            .into_iter()
            .filter(|pull| pull.may_be_based_on(branch))
        {
            by_old_base
                .entry(pull.base_sha.clone())
                .or_default()
                .push(pull);
        }
        if by_old_base.is_empty() {
            return Ok(());
        }
        let tip = match self.repository.tip(branch).await {
            // GitHub closes or retargets the pull requests of a branch that is deleted, and tells us of each.
            Err(error) if error.status() == Some(404) => return Ok(()),
            other => other?,
        };
        by_old_base.remove(&tip);
        for (old, pulls) in by_old_base {
            let mut outdated = Outdated {
                with_sql: true,
                without_sql: true,
            };
            if !old.is_empty() && self.job.attempts <= ATTEMPTS_TO_COMPARE {
                outdated = self
                    .compare(&old, &tip, pulls.iter().any(OpenPull::has_sql))
                    .await?;
            }
            for (has_sql, is_outdated) in [(true, outdated.with_sql), (false, outdated.without_sql)]
            {
                if is_outdated {
                    self.review_again(pulls.iter().filter(|pull| pull.has_sql() == has_sql))
                        .await?;
                } else {
                    store
                        .advance_base(self.target, branch, [&old, &tip], has_sql)
                        .await?;
                }
            }
        }
        Ok(())
    }

    async fn review_again(&self, pulls: impl Iterator<Item = &OpenPull>) -> Result<()> {
        for pull in pulls {
            let targets = vec![self.target.about(Subject::PullRequest(pull.number))];
            let priority = Priority::Background(Duration::ZERO);
            self.service
                .queue(Work {
                    targets,
                    head_sha: pull.head_sha.clone(),
                    priority,
                    ..Work::default()
                })
                .await?;
        }
        Ok(())
    }

    async fn compare(&self, old: &str, tip: &str, does_any_have_sql: bool) -> Result<Outdated> {
        // A force push can take commits from the base branch, which then belong to the pull requests that have them.
        if self.repository.merge_base(old, tip).await? != old {
            return Ok(Outdated {
                with_sql: true,
                without_sql: true,
            });
        }
        if !does_any_have_sql {
            return Ok(Outdated {
                with_sql: true,
                without_sql: false,
            });
        }
        let mut before = trees::with_its_sql(
            &Objects::new(&self.repository, &self.service.cache(self.target)),
            old,
        )
        .await?;
        let changed = before
            .of_other_commit(tip)
            .changed_from(&mut before)
            .await?;
        let before = Tree::new(before);
        let compared = tokio::task::spawn_blocking(move || {
            let project = Project::read(&before, &before).readable();
            before.check_reads()?;
            let with_sql = match project? {
                Ok(project) => changed.iter().any(|path| project.rests_on(path)),
                Err(_) => true,
            };
            Ok(Outdated {
                with_sql,
                without_sql: false,
            })
        });
        compared.await.map_err(Error::machine)?
    }
}
