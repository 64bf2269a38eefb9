//! Checks that each command still has the flags and variables that a release gave it.

use std::{collections::BTreeMap, process::Command};

#[test]
fn every_flag_and_variable_of_da3bfa1_is_still_taken() {
    assert_still_taken(include_str!("flags.txt"));
}

#[test]
fn every_flag_and_variable_of_3704765_is_still_taken() {
    assert_still_taken(include_str!("3704765/flags.txt"));
}

/// Each line of `pinned` is a command, a space, and one of its flags or variables.
fn assert_still_taken(pinned: &str) {
    let mut names_by_command = BTreeMap::new();
    for line in pinned.lines() {
        let (command, name) = line.split_once(' ').unwrap();
        let names = names_by_command
            .entry(command)
            .or_insert_with(|| flags_and_variables(command));
        assert!(
            names.iter().any(|declared| declared == name),
            "certkeel {command} no longer has {name}"
        );
    }
}

/// Reads the names that a command's `--help` declares.
///
/// A flag that only appears in the description of another flag does not count.
fn flags_and_variables(command: &str) -> Vec<String> {
    let output = Command::new(env!("CARGO_BIN_EXE_certkeel"))
        .args([command, "--help"])
        .output()
        .unwrap();
    let help = String::from_utf8(output.stdout).unwrap();
    let options = help.split("Examples:").next().unwrap();

    let mut names = Vec::new();
    for line in options.lines() {
        // clap declares `-n, --name` at an indent of two, and a lone `--name` at an indent of six.
        if line.starts_with("  -") || line.starts_with("      --") {
            let flags = words(line).take_while(|word| word.starts_with('-'));
            names.extend(flags);
        }
    }
    for after_marker in options.split("[env:").skip(1) {
        let variable = words(after_marker).next().unwrap();
        names.push(variable);
    }
    names
}

/// Splits `text` at each character that cannot be part of a flag's or a variable's name.
fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|character: char| !character.is_alphanumeric() && !"-_".contains(character))
        .filter(|word| !word.is_empty())
        .map(String::from)
}
