//! Reads the pins under `tests/released`, and compares what this build shows with them.

use crate::support::*;

pub fn read_pin(file: &str) -> String {
    std::fs::read_to_string(format!("tests/released/{file}")).unwrap()
}

pub fn read_json_pin(file: &str) -> Value {
    serde_json::from_str(&read_pin(file)).unwrap()
}

/// Each line of `file` is a JSON pointer that `object` must have.
#[track_caller]
pub fn assert_has_fields(object: &Value, file: &str) {
    for pointer in read_pin(file).lines() {
        assert!(
            object.pointer(pointer).is_some(),
            "{pointer} is missing from {object}"
        );
    }
}

/// Each line of `file` is a series that the `/metrics` page must have.
///
/// A `*` in a line stands for a label value that varies, such as the version.
#[track_caller]
pub fn assert_has_series(page: &str, file: &str) {
    for series in read_pin(file).lines() {
        assert!(has_series(page, series), "{series} is missing from {page}");
    }
}

fn has_series(page: &str, series: &str) -> bool {
    let Some((before_value, after_value)) = series.split_once('*') else {
        return metric(page, series).is_some();
    };
    page.lines()
        .filter_map(|line| line.strip_prefix(before_value))
        .any(|rest| rest.contains(after_value))
}

/// Each line of `file` is a path. Waits until the health port answers each with 200.
#[track_caller]
pub fn wait_until_routes_answer(health_address: &str, file: &str) {
    let routes = read_pin(file);
    wait_until("every route", || {
        routes
            .lines()
            .all(|route| http_get(health_address, route).status == 200)
    });
}

/// Fetches `/status` from a health port.
pub fn get_status_page(health_address: &str) -> Value {
    let body = http_get(health_address, "/status").body;
    serde_json::from_str(&body).unwrap()
}

/// Fetches `/metrics` from a health port.
pub fn get_metrics_page(health_address: &str) -> String {
    http_get(health_address, "/metrics").body
}

/// The address of the leading controller's health port. Only the leader shows the webhooks.
pub fn leader_health_address(hook: &TestWebhook) -> String {
    pod_address(&hook.leading_controller(), HEALTH_PORT)
}
