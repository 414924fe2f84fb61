//! Folds the arithmetic in a limit or at the ends of a range, so that `id > lo AND id <= lo + 5 * 1000` has a known size.

use std::collections::BTreeMap;

use crate::sql::bind::{Literal, Term};

/// A constant, plus a multiple of each parameter.
#[derive(Default)]
struct Linear<'a> {
    constant: f64,
    factors: BTreeMap<&'a str, f64>,
}

pub fn number(term: &Term) -> Option<f64> {
    linear(term)?.as_number()
}

/// `None` unless the parameters cancel out.
pub fn difference(high: &Term, low: &Term) -> Option<f64> {
    linear(high)?.plus(linear(low)?.times(-1.0)).as_number()
}

fn linear(term: &Term) -> Option<Linear<'_>> {
    let constant = |constant| Linear {
        constant,
        ..Linear::default()
    };
    match term.without_casts() {
        Term::Literal(Literal::Number(text) | Literal::Text(text)) => {
            text.parse().ok().map(constant)
        }
        Term::Parameter(name) => Some(Linear {
            constant: 0.0,
            factors: [(name.as_str(), 1.0)].into(),
        }),
        Term::Call(call) => {
            // Each of these passes over nulls.
            let given = call
                .arguments
                .iter()
                .filter(|argument| !argument.without_casts().is_null());
            let numbers = given.map(number).collect::<Option<Vec<f64>>>()?;
            let pick = match call.name.as_str() {
                "least" => f64::min,
                "greatest" => f64::max,
                "coalesce" => |first, _| first,
                _ => return None,
            };
            numbers.into_iter().reduce(pick).map(constant)
        }
        Term::Operator(operator, left, right) => {
            let (left, right) = (linear(left)?, linear(right)?);
            match (operator.as_str(), left.as_number(), right.as_number()) {
                ("+", ..) => Some(left.plus(right)),
                ("-", ..) => Some(left.plus(right.times(-1.0))),
                ("*", Some(factor), _) => Some(right.times(factor)),
                ("*", _, Some(factor)) => Some(left.times(factor)),
                // Whether a division drops its rest depends on types that we do not know.
                ("/", Some(left), Some(right)) if left % right == 0.0 => {
                    Some(constant(left / right))
                }
                ("^", Some(left), Some(right)) => Some(constant(left.powf(right))),
                _ => None,
            }
        }
        _ => None,
    }
}

impl Linear<'_> {
    fn as_number(&self) -> Option<f64> {
        (self.constant.is_finite() && self.factors.values().all(|factor| *factor == 0.0))
            .then_some(self.constant)
    }

    fn plus(mut self, other: Self) -> Self {
        self.constant += other.constant;
        for (name, factor) in other.factors {
            *self.factors.entry(name).or_default() += factor;
        }
        self
    }

    fn times(mut self, number: f64) -> Self {
        self.constant *= number;
        self.factors
            .values_mut()
            .for_each(|factor| *factor *= number);
        self
    }
}
