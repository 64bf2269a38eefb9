//! Checks that the kustomize base and the docs agree with what the `certkeel` binary prints,
//! and that the docs' links work.
//!
//! `tests/chart.rs` does the same for the Helm chart.

mod manifests;

use std::{collections::BTreeSet, path::Path};

use manifests::{
    COMMON_CONTAINER_FIELDS, assert_same_access, assert_same_container, certkeel, find, inject,
    injected_example, items, parse_objects, pod_spec, read, sidecar, to_yaml,
};

#[test]
fn the_kustomize_base_has_the_access_and_the_container_that_inject_prints() {
    let mut base = Vec::new();
    for name in ["rbac", "policy", "workload"] {
        base.extend(parse_objects(&read(&format!("config/base/{name}.yaml"))));
    }
    // The base runs the library, which reloads its certificate and so never needs a restart.
    // Injecting again with restarts turned off takes out the permission for them.
    let without_restarts = to_yaml(&injected_example()).replace("after=1h", "after=never");
    let source = inject(&without_restarts);

    assert_same_access(&base, &source);
    // The base's container also answers admissions, so it requests more CPU than a sidecar.
    let mut expected = sidecar(&source).clone();
    expected["resources"]["requests"]["cpu"] = "100m".into();
    let webhook = &pod_spec(&base)["containers"][0];
    assert_same_container(webhook, &expected, &COMMON_CONTAINER_FIELDS);
}

#[test]
fn the_readme_shows_the_sidecar_that_inject_prints() {
    let readme = read("README.md");
    let shown = parse_objects(section(&readme, "```yaml\n", "```"));
    assert_same_container(
        &shown[0]["initContainers"][0],
        sidecar(&injected_example()),
        &["name", "restartPolicy", "startupProbe"],
    );
}

#[test]
fn the_table_of_permissions_has_the_verbs_that_inject_grants() {
    let page = read("docs/security.md").to_lowercase();
    let table = section(&page, "## permissions", "\n## ");
    let source = injected_example();

    let rules = items(&find(&source, "Role")["rules"]);
    for rule in rules {
        let resource = rule["resources"][0].as_str().unwrap();
        // Several rules may name one resource.
        let granted: BTreeSet<String> = rules
            .iter()
            .filter(|other_rule| other_rule["resources"][0] == resource)
            .flat_map(|other_rule| words(&other_rule["verbs"].to_string()))
            .collect();
        assert_eq!(documented_verbs(table, resource), granted, "{resource}");
    }

    let target_rule = &find(&source, "ClusterRole")["rules"][0];
    let granted_on_targets = words(&target_rule["verbs"].to_string());
    assert_eq!(documented_verbs(table, "targets"), granted_on_targets);
}

#[test]
fn the_command_reference_has_every_command_flag_and_default() {
    let page = read("docs/reference.md");
    let mut real_flags = BTreeSet::new();
    for command in subcommands() {
        assert!(
            page.contains(&format!("| `{command}")),
            "{command} is not in the reference"
        );
        let help = help_without_examples(&command);
        assert_defaults_are_documented(&help, &page);
        real_flags.extend(long_flags(&help));
    }
    real_flags.remove("--help");
    assert_eq!(long_flags(&page), real_flags);
}

/// Returns the text after the first `start`, up to the next `end` if there is one.
fn section<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let (_, after_start) = text.split_once(start).unwrap();
    after_start.split(end).next().unwrap()
}

fn words(text: &str) -> BTreeSet<String> {
    text.split(|character: char| !character.is_alphabetic())
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

/// Collects the verbs from every row of the Markdown table that names this resource.
fn documented_verbs(table: &str, resource: &str) -> BTreeSet<String> {
    // A row starts with `|`, so cell 0 is empty.
    const RESOURCE_CELL: usize = 1;
    const VERBS_CELL: usize = 3;

    let mut verbs = BTreeSet::new();
    for row in table.lines().filter(|line| line.starts_with("| ")) {
        let cells: Vec<&str> = row.split('|').collect();
        if cells[RESOURCE_CELL].contains(resource) {
            verbs.extend(words(cells[VERBS_CELL]));
        }
    }
    verbs
}

/// Returns the subcommands that `certkeel --help` lists, except `help`.
fn subcommands() -> Vec<String> {
    let help = certkeel("--help", "");
    // A line with a deeper indent continues the description above it.
    section(&help, "Commands:\n", "\n\n")
        .lines()
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
        .filter(|command| *command != "help")
        .map(String::from)
        .collect()
}

/// Returns a subcommand's help as one line, so that it does not matter where clap wraps it.
fn help_without_examples(command: &str) -> String {
    let help = certkeel(&format!("{command} --help"), "");
    let before_examples = help.split("Examples:").next().unwrap();
    let parts: Vec<&str> = before_examples.split_whitespace().collect();
    parts.join(" ")
}

fn long_flags(text: &str) -> BTreeSet<String> {
    text.split(|character: char| !character.is_alphanumeric() && character != '-')
        .filter(|word| word.starts_with("--") && !word.starts_with("---"))
        .map(String::from)
        .collect()
}

/// Asserts that for each `--flag <VALUE> ... [default: x]` in the help, one line of the page shows
/// both the flag and its default.
fn assert_defaults_are_documented(help: &str, page: &str) {
    const DEFAULT_MARKER: &str = "[default: ";

    for (position, _) in help.match_indices(DEFAULT_MARKER) {
        let (before_marker, from_marker) = help.split_at(position);
        let Some((up_to_flag, _)) = before_marker.rsplit_once(" <") else {
            continue;
        };
        let flag = up_to_flag.rsplit(' ').next().unwrap();
        if !flag.starts_with("--") {
            continue;
        }
        let default = section(from_marker, DEFAULT_MARKER, "]");
        let is_documented = page.lines().any(|line| {
            line.contains(&format!("`{flag}`")) && line.contains(&format!("`{default}`"))
        });
        assert!(is_documented, "the default of {flag} is {default}");
    }
}

#[test]
fn the_chart_and_the_helm_plugin_have_the_crates_version() {
    for (file, field) in [
        ("chart/Chart.yaml", "version"),
        ("chart/Chart.yaml", "appVersion"),
        ("helm-plugin/plugin.yaml", "version"),
    ] {
        let expected = format!("{field}: {}", env!("CARGO_PKG_VERSION"));
        let text = read(&format!("config/{file}"));
        assert!(
            text.lines().any(|line| line == expected),
            "set `{expected}` in config/{file}"
        );
    }
}

#[test]
fn every_link_between_the_pages_leads_to_a_file_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = vec![root.join("README.md"), root.join("CONTRIBUTING.md")];
    let docs = root.join("docs").read_dir().unwrap();
    pages.extend(docs.map(|entry| entry.unwrap().path()));

    for page in pages {
        let text = std::fs::read_to_string(&page).unwrap();
        for after_label in text.split("](").skip(1) {
            let (link, _) = after_label.split_once(')').unwrap();
            if link.contains("://") {
                continue;
            }
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let linked = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let is_found = std::fs::read_to_string(linked)
                .is_ok_and(|linked| anchor.is_empty() || has_heading(&linked, anchor));
            assert!(is_found, "{} links to {link}", page.display());
        }
    }
}

/// Whether GitHub gives one of the page's headings this anchor.
fn has_heading(page: &str, anchor: &str) -> bool {
    let mut headings = page.lines().filter(|line| line.starts_with('#'));
    headings.any(|heading| {
        let mut own = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        own.retain(|character| character.is_alphanumeric() || character == '-');
        own == anchor
    })
}
