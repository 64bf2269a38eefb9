//! Commands, and processes that run beside a test.

use std::{
    io::Write,
    process::{Child, Command, Stdio},
};

use tempfile::NamedTempFile;

use super::until;

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

pub fn program(name: &str) -> Command {
    super::lab_dir();
    Command::new(format!("{}/{name}", std::env::var("LAB_BIN").unwrap()))
}

pub fn run(command: &mut Command, input: &str) -> Ran {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap()
    });
    let [out, err] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ran {
        code: output.status.code().unwrap_or(-1),
        out,
        err,
    }
}

/// Runs a command line whose words have no spaces.
pub fn tool(line: &str, input: &str) -> Ran {
    super::lab_dir();
    let mut words = line.split_whitespace();
    let first = words.next().unwrap();
    run(
        if first == "certkeel" {
            program(first)
        } else {
            Command::new(first)
        }
        .args(words),
        input,
    )
}

pub fn signal(pid: u32, signal: &str) {
    tool(&format!("kill -{signal} {pid}"), "").ok();
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}\n{}", self.out, self.err);
        self.out
    }
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let file = || log.as_file().try_clone().unwrap();
        Self {
            child: command
                .stdin(Stdio::null())
                .stdout(file())
                .stderr(file())
                .spawn()
                .unwrap(),
            log,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    #[track_caller]
    pub fn until_logged(&self, text: &str) {
        until(&format!("'{text}' in the log"), || {
            self.log().contains(text)
        });
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.child
            .try_wait()
            .unwrap()
            .map(|status| status.code().unwrap_or(-1))
    }

    pub fn wait(&mut self) -> i32 {
        until("the process to end", || self.exit_code().is_some());
        self.exit_code().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
        if std::thread::panicking() {
            eprintln!("--- log of process {}\n{}", self.pid(), self.log());
        }
    }
}
