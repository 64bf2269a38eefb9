//! The list of subcommands.
//!
//! To add one, add a variant and put it in [`Subcommand::ALL`]. The compiler then asks for its name
//! here, its flags in `grammar.rs`, and the function that runs it in `mod.rs`.

/// A subcommand of `certkeel`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subcommand {
    Run,
    Controller,
    Ensure,
    Status,
    Rotate,
    Doctor,
    Inject,
    Uninstall,
    Manifests,
    Completions,
}

impl Subcommand {
    /// Every subcommand, in the order of `certkeel --help`.
    pub const ALL: [Self; 10] = [
        Self::Run,
        Self::Controller,
        Self::Ensure,
        Self::Status,
        Self::Rotate,
        Self::Doctor,
        Self::Inject,
        Self::Uninstall,
        Self::Manifests,
        Self::Completions,
    ];

    /// The subcommand with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|subcommand| subcommand.name() == name)
    }

    /// The word that the user types.
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Controller => "controller",
            Self::Ensure => "ensure",
            Self::Status => "status",
            Self::Rotate => "rotate",
            Self::Doctor => "doctor",
            Self::Inject => "inject",
            Self::Uninstall => "uninstall",
            Self::Manifests => "manifests",
            Self::Completions => "completions",
        }
    }
}
