//! Runs commands to their end, and starts processes that run beside a test.

use std::{
    io::Write,
    process::{Child, Command, Stdio},
};

use tempfile::NamedTempFile;

use super::wait_until;

/// The result of a command that has ended.
#[derive(Debug)]
pub struct CommandOutput {
    /// The exit code, or -1 if a signal ended the command.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A running child process whose output goes to a log file. It is killed when dropped.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

/// A command for a program of this build, such as `certkeel` or `examples/test-webhook`.
pub fn built_program(name: &str) -> Command {
    // This panics with a helpful message if there is no lab.
    super::lab_dir();
    Command::new(format!("{}/{name}", std::env::var("LAB_BIN").unwrap()))
}

/// Runs `command` to its end, with `input` as its standard input.
pub fn run(command: &mut Command, input: &str) -> CommandOutput {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();

    // Another thread writes the input, so that a full pipe cannot block both processes.
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap()
    });
    CommandOutput {
        code: output.status.code().unwrap_or(-1),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// Runs a command line to its end. The line is split at whitespace, with no shell and no quoting.
/// `certkeel` means the binary of this build.
pub fn run_line(line: &str, input: &str) -> CommandOutput {
    // This panics with a helpful message if there is no lab.
    super::lab_dir();
    let mut words = line.split_whitespace();
    let first = words.next().unwrap();
    let mut command = if first == "certkeel" {
        built_program(first)
    } else {
        Command::new(first)
    };
    run(command.args(words), input)
}

/// Sends a signal, such as `TERM`, to a process.
pub fn signal(pid: u32, signal: &str) {
    run_line(&format!("kill -{signal} {pid}"), "").expect_success();
}

impl CommandOutput {
    /// Asserts that the command succeeded, and returns its standard output.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert_eq!(self.code, 0, "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }
}

impl Process {
    /// Starts `command` in the background.
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let file = || log.as_file().try_clone().unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(file())
            .stderr(file())
            .spawn()
            .unwrap();
        Self { child, log }
    }

    /// The process's id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Everything that the process has written to its standard output and standard error.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    /// Waits until the log contains `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("'{text}' in the log"), || {
            self.log().contains(text)
        });
    }

    /// The exit code, or `None` while the process runs. It is -1 if a signal ended the process.
    pub fn exit_code(&mut self) -> Option<i32> {
        self.child
            .try_wait()
            .unwrap()
            .map(|status| status.code().unwrap_or(-1))
    }

    /// Waits until the process has ended, and returns its exit code.
    pub fn wait(&mut self) -> i32 {
        wait_until("the process to end", || self.exit_code().is_some());
        self.exit_code().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Errors are ignored, because the process may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- log of process {}\n{}", self.pid(), self.log());
        }
    }
}
