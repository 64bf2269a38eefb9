//! Runs one case: finds out what the API server's calls do, and holds each verdict against that.

use std::{path::Path, thread::scope};

use super::{
    build::BuiltWebhook,
    calls::first_failure,
    case::Case,
    quirks::{Manager, Quirk},
    user::LimitedUser,
};
use crate::support::*;

/// What the three commands say about the Service `hook`.
#[derive(Debug)]
struct Answers {
    status: CommandOutput,
    doctor: CommandOutput,
    survey: CommandOutput,
}

/// Panics if a verdict is wrong. Returns the lines of the tally that this case counts in.
pub fn run(case: &Case) -> Vec<String> {
    let webhook = BuiltWebhook::install(case);
    let hook = &webhook.hook;
    let fails = case.any(|traits| traits.fails);
    wait_until("the calls to do as the case says", || {
        first_failure(&hook.ns, &webhook.callers).is_some() == fails
    });

    // A working webhook may need a moment to be Ready. A failing one may never be Verified.
    let mut answers = Answers::get(hook, None);
    if !fails && check_working(case, &answers).is_err() {
        wait_until_settled(case, hook);
        answers = Answers::get(hook, None);
    }
    let result = if fails {
        check_failing(case, &answers)
    } else {
        check_working(case, &answers)
    };
    assert_eq!(result, Ok(()), "{case:?}\n{}", answers.text());
    let leader = check_leader(case, hook, fails);

    let user = LimitedUser::at_random(hook, case.seed);
    let limited = Answers::get(hook, Some(&user.kubeconfig));
    let result = check_limited(case, &limited, fails);
    assert_eq!(
        result,
        Ok(()),
        "{case:?}, without {:?}\n{}",
        user.lacks,
        limited.text()
    );

    let failure = first_failure(&hook.ns, &webhook.callers);
    assert_eq!(
        failure.is_some(),
        fails,
        "the calls have changed: {case:?}: {failure:?}"
    );
    let truth = if fails { "calls fail" } else { "calls work" };
    let mut tally = vec![
        format!(
            "administrator: {truth}, and Verified says {}",
            answers.verified_reason()
        ),
        format!(
            "limited user:  {truth}, and Verified says {}",
            limited.verified_reason()
        ),
    ];
    tally.extend(leader.map(|leader| format!("leader:        {truth}, and it says {leader}")));
    tally
}

fn wait_until_settled(case: &Case, hook: &TestWebhook) {
    if !case.any(|traits| traits.is_never_ready) {
        // If it times out, the check that follows says why.
        hook.certkeel("status --wait --timeout 60s");
    }
}

fn check_failing(case: &Case, answers: &Answers) -> Result<(), &'static str> {
    require(
        answers.condition("Verified")["status"] == "False",
        "it is not Verified",
    )?;
    require(
        answers.row()["verified"] == false,
        "its row is not verified",
    )?;
    require(answers.row()["state"] != "Fine", "its row is not Fine")?;
    require(
        !answers.doctor.stdout.contains("No findings"),
        "doctor has a finding",
    )?;
    let is_hidden = case.has(Quirk::ExternalName) || case.has(Quirk::ListensOnPodAddress);
    if is_hidden || !case.any(|traits| traits.fails && !traits.is_unknown) {
        return Ok(());
    }
    require(
        answers.verified_reason() == "CallsFail",
        "Verified says that calls fail",
    )?;
    require(
        answers.condition("Ready")["status"] == "False",
        "it is not Ready",
    )?;
    require(answers.row()["state"] == "Failing", "its row is Failing")?;
    let codes = [
        answers.status.code,
        answers.doctor.code,
        answers.survey.code,
    ];
    require(codes == [1, 1, 1], "each command exits 1")
}

fn check_working(case: &Case, answers: &Answers) -> Result<(), &'static str> {
    check_no_false_alarm(case, answers)?;
    require(!answers.condition("Ready").is_null(), "status answers")?;
    // The controller's trouble is a true finding, although calls work.
    let is_degraded = case.has(Quirk::FirewallRejectsController);
    require(answers.doctor.code == 0 || is_degraded, "doctor exits 0")?;
    if case.any(|traits| traits.is_unknown) {
        return Ok(());
    }
    require(
        answers.condition("Verified")["status"] == "True",
        "it is Verified",
    )?;
    require(answers.row()["verified"] == true, "its row is verified")?;
    let may_warn = is_degraded || case.any(|traits| traits.is_never_ready);
    require(
        answers.row()["state"] == "Fine" || may_warn,
        "its row is Fine",
    )
}

fn check_limited(case: &Case, answers: &Answers, fails: bool) -> Result<(), &'static str> {
    let is_refused = answers.status.stderr.contains("forbidden");
    require(
        !answers.condition("Ready").is_null() || is_refused,
        "status answers, or says that it may not",
    )?;
    if !fails {
        return check_no_false_alarm(case, answers);
    }
    require(
        answers.condition("Verified")["status"] != "True",
        "it is not Verified",
    )?;
    require(
        !answers.doctor.stdout.contains("No findings"),
        "doctor has a finding",
    )?;
    require(answers.row()["verified"] != true, "its row is not verified")
}

fn check_no_false_alarm(case: &Case, answers: &Answers) -> Result<(), &'static str> {
    require(
        answers.verified_reason() != "CallsFail",
        "Verified does not say that calls fail",
    )?;
    require(
        answers.row()["state"] != "Failing",
        "its row is not Failing",
    )?;
    let ready = answers.condition("Ready");
    if case.any(|traits| traits.is_never_ready) {
        return require(
            ready["status"] != "False" || ready["reason"] == "DeploymentNotReady",
            "only the rollout is unfinished",
        );
    }
    require(ready["status"] != "False", "it is Ready")
}

/// Waits for the leader to say what it has the evidence for. Returns what it says, if there is one.
fn check_leader(case: &Case, hook: &TestWebhook, fails: bool) -> Option<&'static str> {
    if matches!(case.manager, Manager::OtherTool | Manager::Nobody)
        || case.has(Quirk::MissingService)
    {
        return None;
    }
    if !fails && !case.any(|traits| traits.is_never_ready) {
        wait_until("the leader to see no failure", || {
            leader_is_ready(case, hook) == Some(true)
        });
    }
    // A second fault may hide the first from the leader, as a closed port hides a bad leaf.
    let faults: Vec<_> = case
        .quirks
        .iter()
        .map(|quirk| quirk.traits())
        .filter(|traits| traits.fails)
        .collect();
    let is_blind =
        case.has(Quirk::FirewallRejectsController) || case.has(Quirk::PublishesUnreadyPods);
    if fails
        && !is_blind
        && faults
            .iter()
            .all(|traits| traits.seen_by.contains(&case.manager))
    {
        wait_until("the leader to see the failure", || {
            leader_is_ready(case, hook) == Some(false)
        });
    }
    Some(match leader_is_ready(case, hook) {
        Some(false) => "not Ready",
        _ => "nothing against it",
    })
}

/// `None` while the leader has said nothing.
fn leader_is_ready(case: &Case, hook: &TestWebhook) -> Option<bool> {
    let path = match case.manager {
        Manager::Certificate => {
            let certificate = get(&hook.cert_manager_path("certificates/hook"));
            let reason = condition(&certificate, "Degraded")["reason"].take();
            return Some(reason != "WebhookNotServing" && reason != "CaBundleNotInjected");
        }
        Manager::Label => hook.path("services/hook"),
        _ => hook.lease_path(),
    };
    let object = get(&path);
    let report: Value =
        serde_json::from_str(object["metadata"]["annotations"]["certkeel.io/report"].as_str()?)
            .ok()?;
    Some(report["conditions"][0]["status"] == "True")
}

fn require(holds: bool, expectation: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(expectation) }
}

impl Answers {
    /// Runs the commands side by side, since each takes 15 s behind a firewall.
    fn get(hook: &TestWebhook, kubeconfig: Option<&Path>) -> Self {
        let namespace = &hook.ns;
        let run_command = |line: &str| {
            let mut command = built_program("certkeel");
            command.args(line.split(' ')).args(["-n", namespace]);
            if let Some(path) = kubeconfig {
                command.env("KUBECONFIG", path);
            }
            crate::support::run(&mut command, "")
        };
        scope(|scope| {
            let doctor = scope.spawn(|| run_command("doctor --service hook"));
            let survey = scope.spawn(|| run_command("status -o json"));
            Self {
                status: run_command("status --service hook -o json"),
                doctor: doctor.join().unwrap(),
                survey: survey.join().unwrap(),
            }
        })
    }

    /// A condition of `status`, or `Null` if the command printed none.
    fn condition(&self, type_: &str) -> Value {
        let status: Value = serde_json::from_str(&self.status.stdout).unwrap_or_default();
        condition(&json!({"status": status}), type_)
    }

    fn verified_reason(&self) -> String {
        let verified = self.condition("Verified");
        verified["reason"].as_str().unwrap_or("nothing").to_owned()
    }

    /// The row of the Service `hook`, or `Null` if there is none.
    fn row(&self) -> Value {
        let survey: Value = serde_json::from_str(&self.survey.stdout).unwrap_or_default();
        let row = items(&survey["webhooks"])
            .iter()
            .find(|row| row["service"] == "hook");
        row.cloned().unwrap_or_default()
    }

    /// The parts that help to understand a wrong verdict.
    fn text(&self) -> String {
        let row = self.row();
        format!(
            "Ready: {}\nVerified: {}\n{}\nrow: {} {} {}\n{}\ndoctor:\n{}{}",
            self.condition("Ready"),
            self.condition("Verified"),
            self.status.stderr,
            row["state"],
            row["message"],
            row["notRead"],
            self.survey.stderr,
            self.doctor.stdout,
            self.doctor.stderr
        )
    }
}
