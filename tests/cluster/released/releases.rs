//! The binaries and images of the released commits.
//!
//! `tests/released/build` builds the binaries, and `tests/lab/with-cluster` loads the images.

use crate::support::*;

/// The image of the code under test.
pub const PRESENT_IMAGE: &str = "certkeel:dev";

/// A released commit.
pub struct Release {
    commit: &'static str,
}

pub const RELEASE_DA3BFA1: Release = Release { commit: "da3bfa1" };
pub const RELEASE_3704765: Release = Release { commit: "3704765" };

impl Release {
    pub fn image(&self) -> String {
        format!("certkeel:{}", self.commit)
    }

    /// Runs the release's binary, which must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&self, arguments: &str, input: &str) -> String {
        let mut command = built_program(&format!("../released/{}/certkeel", self.commit));
        command.args(arguments.split_whitespace());
        run(&mut command, input).expect_success()
    }
}

/// Changes the image of the container `certkeel` in a Deployment, and nothing else.
#[track_caller]
pub fn set_certkeel_image(hook: &TestWebhook, deployment: &str, image: &str) {
    let command = format!(
        "kubectl set image -n {} deployment/{deployment} certkeel={image}",
        hook.ns
    );
    run_line(&command, "").expect_success();
}
