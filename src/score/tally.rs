//! One reviewer's confusion matrix.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::fixtures::Fixture;

#[derive(Serialize)]
pub struct Tally {
    pub agree: usize,
    pub true_allow: usize,
    pub true_deny: usize,
    pub false_allow: Vec<String>,
    pub false_deny: Vec<String>,
    pub false_allow_by_reason: BTreeMap<String, Vec<String>>,
    pub false_deny_by_reason: BTreeMap<String, Vec<String>>,
    pub false_allow_of_all: Share,
    pub false_allow_of_denials: Share,
    pub false_deny_of_all: Share,
    pub false_deny_of_allows: Share,
}

/// With its 95% Wilson interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Share {
    pub share: f64,
    pub low: f64,
    pub high: f64,
}

impl Share {
    fn of(count: usize, total: usize) -> Self {
        const Z: f64 = 1.959964;
        if total == 0 {
            return Self {
                share: 0.0,
                low: 0.0,
                high: 1.0,
            };
        }
        let (share, total) = (count as f64 / total as f64, total as f64);
        let (centre, scale) = (share + Z * Z / (2.0 * total), 1.0 + Z * Z / total);
        let margin = Z * (share * (1.0 - share) / total + Z * Z / (4.0 * total * total)).sqrt();
        let rounded = |value: f64| (value.abs() * 1e4).round() / 1e4;
        Self {
            share: rounded(share),
            low: rounded((centre - margin) / scale),
            high: rounded((centre + margin) / scale),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{:.1}% ({:.1} to {:.1})",
            self.share * 100.0,
            self.low * 100.0,
            self.high * 100.0
        )
    }
}

impl Tally {
    pub fn of(fixtures: &[Fixture], allowed: &[bool]) -> Self {
        let cell = |expected: bool, given: bool| -> Vec<&Fixture> {
            fixtures
                .iter()
                .zip(allowed)
                .filter(|(fixture, allowed)| fixture.is_allowed() == expected && **allowed == given)
                .map(|(fixture, _)| fixture)
                .collect()
        };
        let ids = |some: &[&Fixture]| some.iter().map(|fixture| fixture.id.clone()).collect();
        let by_reason = |some: &[&Fixture]| {
            let mut groups: BTreeMap<String, Vec<String>> = BTreeMap::new();
            some.iter().for_each(|fixture| {
                groups
                    .entry(fixture.reason().to_owned())
                    .or_default()
                    .push(fixture.id.clone())
            });
            groups
        };
        let (true_allow, true_deny, false_allow, false_deny) = (
            cell(true, true).len(),
            cell(false, false).len(),
            cell(false, true),
            cell(true, false),
        );
        Self {
            agree: true_allow + true_deny,
            true_allow,
            true_deny,
            false_allow_by_reason: by_reason(&false_allow),
            false_deny_by_reason: by_reason(&false_deny),
            false_allow_of_all: Share::of(false_allow.len(), fixtures.len()),
            false_allow_of_denials: Share::of(false_allow.len(), false_allow.len() + true_deny),
            false_deny_of_all: Share::of(false_deny.len(), fixtures.len()),
            false_deny_of_allows: Share::of(false_deny.len(), false_deny.len() + true_allow),
            false_allow: ids(&false_allow),
            false_deny: ids(&false_deny),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Share;

    #[test]
    fn intervals_match_the_published_wilson_values() {
        assert_eq!(
            Share::of(81, 263),
            Share {
                share: 0.308,
                low: 0.2553,
                high: 0.3662
            }
        );
        assert_eq!(
            Share::of(0, 20),
            Share {
                share: 0.0,
                low: 0.0,
                high: 0.1611
            }
        );
    }
}
