//! Tests of the quick group again, at ten times their size.

#[test]
fn ten_thousand_hostile_replies() {
    crate::models::hostile_replies_supply_no_fact_no_prose_and_no_better_verdict(10_000);
}

#[test]
fn squawk_603_twenty_thousand_findings() {
    crate::reported::many_findings_make_one_comment_with_the_worst_first(1000);
}
