//! What a program or a script written against a release may rely on. It needs no cluster.

mod api;

use std::process::Command;

#[test]
fn every_released_flag_and_variable_is_still_taken() {
    for line in include_str!("flags.txt").lines() {
        let (command, name) = line.split_once(' ').unwrap();
        let help = Command::new(env!("CARGO_BIN_EXE_certkeel"))
            .args([command, "--help"])
            .output()
            .unwrap();
        let help = String::from_utf8(help.stdout).unwrap();
        let options = help.split("Examples:").next().unwrap();
        let mut words = options
            .split(|character: char| !character.is_alphanumeric() && !"-_".contains(character));
        assert!(
            words.any(|word| word == name),
            "certkeel {command} no longer has {name}"
        );
    }
}
