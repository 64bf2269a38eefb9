//! Tests of the permission check at the start.

use serde_json::{Value, json};

use super::fake_api::FakeApi;
use crate::{
    cluster::permissions::check_at_start,
    error::Error,
    model::{
        kind::Kind,
        rbac::{RbacRule, for_replica},
    },
    plan::rotation::tests::settings,
};

/// RBAC grants every rule except those on `withheld`. Each access review answers `review_allows`.
async fn start_without(withheld: Kind, review_allows: bool) -> Result<Vec<Kind>, Error> {
    let server = FakeApi::new();
    let api = server.api.clone();
    let rules = for_replica(&settings());
    let granted: Vec<Value> = rules
        .iter()
        .filter(|rule| rule.kind != withheld)
        .map(RbacRule::to_json)
        .collect();
    server.serve(move |request| {
        request.reply(json!({"status": {"resourceRules": granted, "allowed": review_allows}}))
    });
    let lacking = check_at_start(&api, "ns", rules, || true).await?;
    Ok(lacking.into_iter().collect())
}

#[tokio::test(start_paused = true)]
async fn a_missing_required_rule_ends_the_start() {
    let error = start_without(Kind::LEASE, false).await.unwrap_err();
    assert!(
        matches!(&error, Error::Permissions(why) if why.contains("cannot create leases")),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_missing_optional_rule_is_only_reported() {
    assert_eq!(
        start_without(Kind::EVENT, false).await.unwrap(),
        [Kind::EVENT]
    );
}

#[tokio::test(start_paused = true)]
async fn another_authorizer_may_grant_what_rbac_does_not() {
    assert_eq!(start_without(Kind::LEASE, true).await.unwrap(), []);
}
