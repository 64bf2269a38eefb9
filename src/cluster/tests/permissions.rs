use super::*;
use crate::{
    Error,
    cluster::permissions::check_at_start,
    model::{
        kind::Kind,
        rbac::{RbacRule, for_replica},
    },
    plan::rotation::tests::settings,
};

/// RBAC grants everything but `withheld`, and single questions get `otherwise`.
async fn start_without(withheld: Kind, otherwise: bool) -> Result<Vec<Kind>, Error> {
    let script = Script::new();
    let api = script.api.clone();
    let rules = for_replica(&settings());
    let granted: Vec<Value> = rules
        .iter()
        .filter(|rule| rule.kind != withheld)
        .map(RbacRule::to_json)
        .collect();
    script.serve(move |asked| {
        asked.reply(json!({"status": {"resourceRules": granted, "allowed": otherwise}}))
    });
    Ok(check_at_start(&api, "ns", rules, || true)
        .await?
        .into_iter()
        .collect())
}

#[tokio::test(start_paused = true)]
async fn a_vital_rule_ends_the_start_a_useful_one_is_waived_and_another_authorizer_may_grant_either()
 {
    let error = start_without(Kind::LEASE, false).await.unwrap_err();
    assert!(
        matches!(&error, Error::Permissions(why) if why.contains("cannot create leases")),
        "{error}"
    );
    assert_eq!(
        start_without(Kind::EVENT, false).await.unwrap(),
        [Kind::EVENT]
    );
    assert_eq!(start_without(Kind::LEASE, true).await.unwrap(), []);
}
