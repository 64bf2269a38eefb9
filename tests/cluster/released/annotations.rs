//! Checks that the controller still reads the Service label and annotations of commit 3704765.
//!
//! The controller publishes the settings that are in force in the Service's annotation
//! `certkeel.io/settings`, so that shows whether it has read an annotation.

use super::pins::{assert_has_fields, get_status_page, leader_health_address, read_json_pin};
use crate::support::*;

#[test]
fn every_service_annotation_of_3704765_still_takes_effect() {
    let hook = TestWebhook::new("annotations", Mode::Bare, 0, "");
    hook.install_controller(1);
    let pinned = read_json_pin("3704765/service-metadata.json");
    let labels = &pinned["labels"];
    let annotations = pinned["annotations"].as_object().unwrap();

    // Some annotations exclude each other, so each gets a Service, named after its setting.
    for (annotation, value) in annotations {
        let setting = annotation.strip_prefix("certkeel.io/").unwrap();
        create_service(&hook, setting, labels, value);
    }
    for (annotation, value) in annotations {
        let setting = annotation.strip_prefix("certkeel.io/").unwrap();
        wait_until(&format!("{annotation} to take effect"), || {
            published_settings(&hook, setting)[setting] == *value
        });
    }

    // An unknown annotation is an easy way to get a problem listed at `/status`.
    create_service(&hook, "misspelt", labels, &json!("true"));
    let health_address = leader_health_address(&hook);
    wait_until("the unknown annotation to be a problem", || {
        !first_problem(&health_address, "misspelt").is_null()
    });
    let problem = first_problem(&health_address, "misspelt");
    assert_has_fields(&problem, "3704765/controller-problem-fields.txt");
}

/// Creates a Service called `setting`, with the annotation for that setting.
fn create_service(hook: &TestWebhook, setting: &str, labels: &Value, value: &Value) {
    // The Service has no Pods from which the controller could learn its Secret.
    let mut annotations = json!({"certkeel.io/secret": format!("{setting}-tls")});
    annotations[format!("certkeel.io/{setting}")] = value.clone();
    let service = json!({
        "metadata": {"name": setting, "labels": labels, "annotations": annotations},
        "spec": {"clusterIP": "None"},
    });
    create(&hook.path("services"), &service);
}

/// Returns `Null` until the controller has published them.
fn published_settings(hook: &TestWebhook, service: &str) -> Value {
    let service = get(&hook.path(&format!("services/{service}")));
    let settings = &service["metadata"]["annotations"]["certkeel.io/settings"];
    serde_json::from_str(text(settings)).unwrap_or_default()
}

/// Returns `Null` while the controller's `/status` lists no problem for the Service.
fn first_problem(health_address: &str, service: &str) -> Value {
    let status_page = get_status_page(health_address);
    for webhook in items(&status_page["webhooks"]) {
        if webhook["service"] == service {
            return webhook["problems"][0].clone();
        }
    }
    Value::Null
}
