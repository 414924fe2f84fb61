//! The decision table. The first row that matches decides, and every share is of all drafts.

use std::fmt;

use serde::Serialize;

const FEWEST_DRAFTS: usize = 150;
/// The reasons that a rule or a fact can settle. Any other is about what a query means.
const STRUCTURAL: [&str; 9] = [
    "empty",
    "missing_filter",
    "no_usable_index",
    "parse_error",
    "statement_fails",
    "unbounded_scan",
    "unbounded_write",
    "unread_query",
    "write_statement",
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    NotEnoughEvidence,
    RulesOnly,
    DoNotShipJudge,
    TightenSchemaContext,
    AddJudgeAsVeto,
    RunTheJudge,
}

#[derive(Clone, Copy)]
pub struct Evidence {
    pub drafts: usize,
    pub denials: usize,
    pub is_typed_orm: bool,
    pub rules_false_allows: usize,
    /// Of those false allows, the ones that are not structural.
    pub about_meaning: usize,
    /// Of those false allows, the ones that the judge denied.
    pub caught_by_judge: usize,
    /// `None` when the judge was not run.
    pub judge_false_denies: Option<usize>,
    pub flips: usize,
}

impl fmt::Display for Decision {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl Decision {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::NotEnoughEvidence => "There are not enough drafts to decide",
            Self::RulesOnly => "The rules are enough, so leave the judge off",
            Self::DoNotShipJudge => "Leave this judge off",
            Self::TightenSchemaContext => "The judge needs better notes before you turn it on",
            Self::AddJudgeAsVeto => {
                "Turn the judge on, so that it can deny what the rules let through"
            }
            Self::RunTheJudge => "A judge may help, so score one",
        }
    }
}

pub fn is_structural(reason: &str) -> bool {
    STRUCTURAL.contains(&reason.to_lowercase().replace('-', "_").as_str())
}

pub fn decide(evidence: &Evidence) -> (Decision, &'static str) {
    let against = |count: usize, percent: usize| (count * 100).cmp(&(evidence.drafts * percent));
    let misses_meaning = against(evidence.rules_false_allows, 5).is_gt()
        && evidence.about_meaning * 2 > evidence.rules_false_allows;
    if evidence.drafts < FEWEST_DRAFTS
        || against(evidence.denials, 30).is_lt()
        || against(evidence.denials, 50).is_gt()
    {
        (
            Decision::NotEnoughEvidence,
            "A decision needs at least 150 drafts, of which 30 to 50% are denials.",
        )
    } else if evidence.is_typed_orm {
        (
            Decision::RulesOnly,
            "A typed ORM already rules out what a judge would add.",
        )
    } else if against(evidence.rules_false_allows, 2).is_lt() && evidence.about_meaning == 0 {
        (
            Decision::RulesOnly,
            "The rules let under 2% through, and all of that is structural.",
        )
    } else if evidence.flips > 0 {
        (
            Decision::DoNotShipJudge,
            "The judge gives different verdicts for the same draft.",
        )
    } else if evidence
        .judge_false_denies
        .is_some_and(|count| against(count, 10).is_gt())
    {
        (
            Decision::TightenSchemaContext,
            "The judge wrongly denies over 10% of the drafts. Give it better notes, and score again.",
        )
    } else if evidence.judge_false_denies.is_some() && evidence.caught_by_judge == 0 {
        (
            Decision::DoNotShipJudge,
            "The judge caught none of the drafts that the rules wrongly let through.",
        )
    } else if misses_meaning && evidence.judge_false_denies.is_some() {
        (
            Decision::AddJudgeAsVeto,
            "The rules let over 5% through, mostly about what a query means. Compare `rules+judge` with `rules` for what the judge adds.",
        )
    } else if misses_meaning {
        (
            Decision::RunTheJudge,
            "The rules let over 5% through, mostly about what a query means. Score again with --judge.",
        )
    } else {
        (
            Decision::RulesOnly,
            "The rules' false allows are the cases to write facts or rules for.",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Decision::*;
    use super::*;

    #[test]
    fn every_row_decides_on_its_side_of_each_limit() {
        let misses = Evidence {
            drafts: 200,
            denials: 80,
            is_typed_orm: false,
            rules_false_allows: 11,
            about_meaning: 6,
            judge_false_denies: Some(20),
            caught_by_judge: 1,
            flips: 0,
        };
        let rows = [
            (
                Evidence {
                    drafts: 149,
                    denials: 60,
                    ..misses
                },
                NotEnoughEvidence,
            ),
            (
                Evidence {
                    denials: 59,
                    ..misses
                },
                NotEnoughEvidence,
            ),
            (
                Evidence {
                    denials: 101,
                    is_typed_orm: true,
                    ..misses
                },
                NotEnoughEvidence,
            ),
            (
                Evidence {
                    is_typed_orm: true,
                    flips: 1,
                    ..misses
                },
                RulesOnly,
            ),
            (
                Evidence {
                    rules_false_allows: 3,
                    about_meaning: 0,
                    flips: 1,
                    ..misses
                },
                RulesOnly,
            ),
            (
                Evidence {
                    rules_false_allows: 3,
                    about_meaning: 1,
                    flips: 1,
                    ..misses
                },
                DoNotShipJudge,
            ),
            (
                Evidence {
                    rules_false_allows: 4,
                    about_meaning: 0,
                    flips: 1,
                    judge_false_denies: Some(50),
                    ..misses
                },
                DoNotShipJudge,
            ),
            (
                Evidence {
                    judge_false_denies: Some(21),
                    ..misses
                },
                TightenSchemaContext,
            ),
            (
                Evidence {
                    caught_by_judge: 0,
                    ..misses
                },
                DoNotShipJudge,
            ),
            (
                Evidence {
                    denials: 60,
                    ..misses
                },
                AddJudgeAsVeto,
            ),
            (
                Evidence {
                    denials: 100,
                    judge_false_denies: None,
                    caught_by_judge: 0,
                    ..misses
                },
                RunTheJudge,
            ),
            (
                Evidence {
                    rules_false_allows: 10,
                    ..misses
                },
                RulesOnly,
            ),
            (
                Evidence {
                    about_meaning: 5,
                    ..misses
                },
                RulesOnly,
            ),
        ];
        for (number, (evidence, expected)) in rows.iter().enumerate() {
            assert_eq!(decide(evidence).0, *expected, "row {number}");
        }
    }
}
