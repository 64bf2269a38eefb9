//! Loads the golden objects in `tests/released/stored/`, which a released certkeel wrote.

use serde_json::Value;

pub fn golden(name: &str) -> Value {
    let root = env!("CARGO_MANIFEST_DIR");
    let path = format!("{root}/tests/released/stored/{name}.json");
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}
