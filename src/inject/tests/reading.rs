//! Reading and writing the text.

use super::*;

#[test]
fn every_form_of_the_same_input_gives_the_same_objects() {
    let sorted = |text: &str| {
        objects(&convert(text, &options()).0)
            .iter()
            .map(Value::to_string)
            .collect::<std::collections::BTreeSet<_>>()
    };
    let yaml = install();
    let all = objects(&yaml);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": all});
    for form in [
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
        format!(
            "---\n---\n# only a comment\n--- # another\n{}\n...\n---",
            yaml.trim_end()
        ),
        as_text(&all),
        format!("\u{feff}{list:#}"),
        serde_saphyr::to_string(&list).unwrap(),
        as_text(&all).replace("}\n{", "}\n---\n{"),
    ] {
        assert_eq!(sorted(&form), sorted(&yaml));
    }
}

#[test]
fn strings_that_look_like_something_else_stay_strings() {
    let odd = [
        "y",
        "No",
        "0755",
        "1e3",
        "1_000",
        "0x1F",
        "~",
        "null",
        "12:30",
        "2001-01-01",
        "a: b",
        " x",
        "x\n\n",
        "#",
        "",
        "<<",
        "=",
        ".5",
        "0o7",
        "\t",
    ];
    let mut all = objects(&install());
    pod_spec(&mut all)["containers"][0]["command"] = json!(odd);
    let output = convert(&as_text(&all).replace("}\n{", "}\n---\n{"), &options()).0;
    assert_eq!(
        pod_spec(&mut objects(&output))["containers"][0]["command"],
        json!(odd)
    );
    for word in ["y", "No", "0755", "1e3", "1_000", "0x1F", ".5", "0o7"] {
        assert!(
            !output.contains(&format!("- {word}\n")),
            "kubectl would not read {word} as a string"
        );
    }
}

#[test]
fn malformed_and_runaway_input_is_refused_with_its_position() {
    let head = "apiVersion: v1\nkind: A\n---\napiVersion: v1\nkind: B\n";
    let nested_aliases: String = (1..12)
        .map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)))
        .collect();
    let long_aliases = format!(
        "a: &a {}\nb: [{}]\n",
        "x".repeat(1 << 20),
        "*a,".repeat(20_000)
    );
    let quoted_port = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": {"name": "a"}, "spec": {"service": {"port": "443"}}});
    let quoted_port =
        json!({"apiVersion": "v1", "kind": "List", "items": [quoted_port]}).to_string();
    for (text, position) in [
        (format!("{head}data: {{a: [}}\n"), "document 2, line 6"),
        (format!("{head}---\njust words\n"), "document 3, line 7"),
        (
            "{\"apiVersion\": \"v1\",\n\"kind\" 1}".into(),
            "document 1, line 2",
        ),
        (head.replace('\n', "\r"), "line 1 ends in a lone CR"),
        ("# nothing\n---\n".into(), "the input holds no objects"),
        (
            quoted_port,
            "document 1, line 1: APIService a has port 443 in quotes",
        ),
        (
            install().replace("port: 443", "port: '443'"),
            "document 2, line 6: Service hook has port 443 in quotes",
        ),
        (
            install().replace("  replicas: 2", "\u{a0} replicas: 2"),
            "document 3, line 18: it has a non-breaking space",
        ),
        (
            install().replace("kind: Service\n", "kind:\u{a0}Service\n"),
            "document 2, line 7: it has a non-breaking",
        ),
        (format!("{head}a: .inf\n"), "document 2, line 6"),
        (format!("{head}a0: &a0 x\n{nested_aliases}"), "document 2"),
        (format!("{head}{long_aliases}"), "document 2"),
        (format!("{head}a: {}", "[".repeat(100_000)), "document 2"),
    ] {
        // Deep nesting needs the stack of a main thread, which is larger than that of a test.
        let thread = std::thread::Builder::new()
            .stack_size(8 << 20)
            .spawn(move || refusal(&text, &options()))
            .unwrap();
        let message = thread.join().unwrap();
        assert!(message.starts_with(position), "{message}");
    }
}

#[test]
fn no_field_of_the_wrong_type_causes_a_panic() {
    let original = json!(objects(&install()));
    let pointers = all_pointers(&original, "");
    let options = Options {
        no_policy: true,
        ..options()
    };
    let mut converted = 0;
    for pointer in &pointers {
        for wrong in [json!(null), json!("x"), json!([7])] {
            let mut changed = original.clone();
            *changed.pointer_mut(pointer).unwrap() = wrong;
            if inject(as_text(changed.items()).as_bytes(), &options).is_ok() {
                converted += 1;
            }
        }
    }
    assert!(converted > pointers.len(), "most fields do not matter");
}

/// Returns the JSON pointers to `value`, which is at `pointer`, and to everything inside it.
fn all_pointers(value: &Value, pointer: &str) -> Vec<String> {
    let mut pointers = vec![pointer.to_owned()];
    for (key, member) in value.as_object().into_iter().flatten() {
        let key = key.replace('/', "~1");
        pointers.extend(all_pointers(member, &format!("{pointer}/{key}")));
    }
    for (index, item) in value.items().iter().enumerate() {
        pointers.extend(all_pointers(item, &format!("{pointer}/{index}")));
    }
    pointers
}

#[test]
fn an_overflowing_number_is_a_string_and_a_leading_tab_is_quoted_and_prose_may_have_any_space() {
    let more = "{name: A, value: 123e456}, {name: é, value: -1e999}, {name: C, value: \"\\tx\\ny\\n\"}, {name: D, value: 'a :\u{a0}b'}, ";
    let output = convert(
        &install().replace("env: [", &format!("env: [{more}")),
        &options(),
    )
    .0;
    let mut all = objects(&output);
    let values: Vec<&str> = pod_spec(&mut all)["containers"][0]["env"]
        .items()
        .iter()
        .map(|variable| variable["value"].text())
        .collect();
    assert_eq!(values[..4], ["123e456", "-1e999", "\tx\ny\n", "a :\u{a0}b"]);
    assert!(!output.contains('\t'));
}
