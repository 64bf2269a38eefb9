//! The clap grammar: each subcommand's help, and which flags it takes.
//!
//! The flags themselves are declared in `settings::flags`, which the library reads too.

use clap::{Arg, ArgAction, ArgMatches, Command, parser::ValueSource, value_parser};
use clap_complete::Shell;

use super::subcommand::Subcommand;
use crate::settings::{
    Arity, Description, Flags, counts_as_unset,
    flags::{self, Group},
};

const TARGETS_HEADING: &str = "Targets (repeat a flag, or use commas)";

/// The grammar of the whole command line.
pub fn command() -> Command {
    let about = "TLS certificates for Kubernetes webhooks, rotated without a failed request";
    let examples = [
        "certkeel status -A",
        "certkeel manifests --image IMAGE | kubectl apply -f -",
        "certkeel inject install.yaml --image IMAGE | kubectl apply -f -",
        "certkeel status --service my-webhook --wait",
    ];
    described("certkeel", about, &examples)
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(Subcommand::ALL.map(grammar_of))
}

/// The text of the flags that one subcommand was given, on the command line or in variables.
pub fn given_flags(arguments: &ArgMatches) -> Flags {
    let mut given = Flags::default();
    for name in arguments.ids().map(clap::Id::as_str) {
        // Only the shell of `completions` is not collected as text.
        let Ok(Some(values)) = arguments.try_get_many::<String>(name) else {
            continue;
        };
        let text = values.cloned().collect::<Vec<_>>().join(",");
        let is_from_variable = arguments.value_source(name) == Some(ValueSource::EnvVariable);
        if is_from_variable && counts_as_unset(&text) {
            continue;
        }
        given.insert(name, text);
    }
    given
}

/// The output of `certkeel completions`.
pub fn completion_script(arguments: &ArgMatches) -> String {
    let mut script = Vec::new();
    if let Some(shell) = arguments.get_one::<Shell>("shell") {
        clap_complete::generate(*shell, &mut command(), "certkeel", &mut script);
    }
    String::from_utf8_lossy(&script).into_owned()
}

fn grammar_of(subcommand: Subcommand) -> Command {
    match subcommand {
        Subcommand::Run => run(),
        Subcommand::Controller => controller(),
        Subcommand::Ensure => ensure(),
        Subcommand::Status => status(),
        Subcommand::Rotate => rotate(),
        Subcommand::Doctor => doctor(),
        Subcommand::Inject => inject(),
        Subcommand::Uninstall => uninstall(),
        Subcommand::Manifests => manifests(),
        Subcommand::Completions => completions(),
    }
}

fn run() -> Command {
    let about = "Keep a webhook's certificate valid, as its sidecar";
    let examples = [
        "certkeel run --service my-webhook --validating my-webhook --cert-dir /certs --verify-port 8443",
        "certkeel run --service my-webhook --mutating my-webhook --listen :8443 --forward 127.0.0.1:8080",
    ];
    described(Subcommand::Run.name(), about, &examples)
        .args(args(flags::WEBHOOK_IDENTITY))
        .args(args(&[&flags::SHARED_WITH, &flags::LOG_FORMAT]))
        .args(args_under(TARGETS_HEADING, flags::TARGETS))
        .args(args_under("Certificate", flags::CERTIFICATE))
        .args(args_under("Delivery", flags::REPLICA))
        .args(args_under("Delivery", flags::FRONT))
}

fn controller() -> Command {
    let about =
        "Keep the certificates of all Services with the label certkeel.io/managed=true valid";
    let examples = ["certkeel controller --namespaces team-a,team-b --cert-lifetime 30d"];
    described(Subcommand::Controller.name(), about, &examples)
        .args(args(&[
            &flags::NAMESPACES,
            &flags::CERTIFICATES,
            &flags::CLUSTER_RESOURCE_NAMESPACE,
            &flags::UNMANAGED,
            &flags::READ_ONLY,
            &flags::OWN_NAMESPACE,
            &flags::CONTEXT,
            &flags::HEALTH_ADDR,
            &flags::LOG_FORMAT,
        ]))
        .args(args_under(
            "Defaults, which a Service's annotations override",
            flags::CONTROLLER_DEFAULTS,
        ))
}

fn manifests() -> Command {
    let about =
        "Print the controller's install, for namespace certkeel-system unless -n names another";
    let examples = [
        "certkeel manifests --image IMAGE | kubectl apply -f -",
        "kubectl label service my-webhook certkeel.io/managed=true",
    ];
    described(Subcommand::Manifests.name(), about, &examples).args(args(&[
        &flags::IMAGE,
        &flags::OWN_NAMESPACE,
        &flags::NAMESPACES,
        &flags::CERTIFICATES,
        &flags::CLUSTER_RESOURCE_NAMESPACE,
        &flags::AGGREGATE_ROLES,
        &flags::UNMANAGED,
        &flags::READ_ONLY,
        &flags::NO_POLICY,
    ]))
}

fn ensure() -> Command {
    let about = "Bring the certificate and the bundles up to date once, then exit";
    let examples = ["certkeel ensure --service my-webhook --validating my-webhook"];
    described(Subcommand::Ensure.name(), about, &examples)
        .args(args(flags::WEBHOOK_IDENTITY))
        .args(args(&[&flags::TIMEOUT, &flags::LOG_FORMAT]))
        .args(args_under(TARGETS_HEADING, flags::TARGETS))
        .args(args_under("Certificate", flags::CERTIFICATE))
}

fn status() -> Command {
    let about = "Check a webhook's calls, and show its certificate; exit 1 unless Ready";
    let examples = [
        "certkeel status -A",
        "certkeel status --service my-webhook -n my-namespace",
        "certkeel status --service my-webhook --wait -o json",
    ];
    described(Subcommand::Status.name(), about, &examples)
        .args(args(flags::WEBHOOK_IDENTITY))
        .args(args(&[
            &flags::ALL_NAMESPACES,
            &flags::VERIFIED_ONLY,
            &flags::WAIT,
            &flags::TIMEOUT,
            &flags::OUTPUT,
        ]))
}

fn rotate() -> Command {
    let about = "Ask the leader for a new certificate or a new CA";
    let examples = [
        "certkeel rotate --service my-webhook --wait",
        "certkeel rotate --service my-webhook --ca --force --wait",
        "certkeel rotate --certificate my-root -n my-namespace --ca --force --wait",
    ];
    described(Subcommand::Rotate.name(), about, &examples)
        .args(args(flags::WEBHOOK_IDENTITY))
        .args(args(&[
            &flags::WAIT,
            &flags::TIMEOUT,
            &flags::CA,
            &flags::FORCE,
            &flags::ROTATED_CERTIFICATE,
            &flags::ROTATED_CA_SECRET,
        ]))
}

fn doctor() -> Command {
    let about =
        "Find what is wrong with a webhook's TLS, with or without certkeel; changes nothing";
    let examples = [
        "certkeel doctor -A",
        "certkeel doctor --service my-webhook -n my-namespace",
        "certkeel doctor --certificates",
    ];
    described(Subcommand::Doctor.name(), about, &examples)
        .args(args(flags::WEBHOOK_IDENTITY))
        .args(args(&[
            &flags::ALL_NAMESPACES,
            &flags::BEFORE_REPLACING,
            &flags::CLUSTER_RESOURCE_NAMESPACE,
        ]))
}

fn inject() -> Command {
    let about = "Add certkeel to a webhook's manifests, and take out what it replaces";
    let examples = [
        "certkeel inject install.yaml --image IMAGE | kubectl apply -f -",
        "helm template my-chart | certkeel inject --image IMAGE --service my-webhook",
        "certkeel inject install.yaml --controller | kubectl apply -f -",
    ];
    described(Subcommand::Inject.name(), about, &examples)
        .arg(
            Arg::new("file")
                .value_name("FILE")
                .help("YAML or JSON manifests [default: - for standard input]"),
        )
        .args(args(&[
            &flags::IMAGE,
            &flags::FOR_CONTROLLER,
            &flags::NO_POLICY,
            &flags::STRICT,
            &flags::ANYWAY,
        ]))
        .args(args_under(
            "Only where the manifests do not tell",
            &[
                &flags::SERVICES,
                &flags::NAMESPACE,
                &flags::CONTAINER,
                &flags::PORT,
                &flags::SECRET,
                &flags::READS_FROM,
                &flags::PROGRAM,
            ],
        ))
        .args(args_under(
            "Targets that are made at run time",
            flags::TARGETS,
        ))
        .args(args_under("Certificate", flags::CERTIFICATE))
        .args(args_under("Sidecar", flags::PASSED_ON))
        .args(args_under(
            "Sidecar",
            &[&flags::VERIFY_PORT, &flags::REQUESTS, &flags::LIMITS],
        ))
        .args(args_under("Sidecar", flags::FRONT))
}

fn uninstall() -> Command {
    let about = "Hand a webhook back to its old issuer, and remove what certkeel has left";
    let examples = [
        "certkeel uninstall --service gatekeeper-webhook-service -n gatekeeper-system --rotator-ca gatekeeper-ca",
    ];
    described(Subcommand::Uninstall.name(), about, &examples)
        .args(args(flags::WEBHOOK_IDENTITY))
        .args(args(&[
            &flags::ROTATOR_CA,
            &flags::WAIT_FOR_ISSUER,
            &flags::TIMEOUT,
        ]))
}

fn completions() -> Command {
    let about = "Print completions for a shell";
    let examples = ["source <(certkeel completions bash)"];
    described(Subcommand::Completions.name(), about, &examples).arg(
        Arg::new("shell")
            .required(true)
            .value_parser(value_parser!(Shell)),
    )
}

/// A command with its summary, and with examples at the end of its help.
fn described(name: &'static str, about: &'static str, examples: &[&str]) -> Command {
    Command::new(name)
        .about(about)
        .after_help(format!("Examples:\n  {}", examples.join("\n  ")))
}

fn args(group: Group) -> impl Iterator<Item = Arg> {
    group.iter().map(|flag| arg(&flag.describe()))
}

fn args_under(heading: &'static str, group: Group) -> impl Iterator<Item = Arg> {
    args(group).map(move |arg| arg.help_heading(heading))
}

/// clap only collects the text. The flag's own type parses it, as it does for the library.
fn arg(flag: &Description) -> Arg {
    let arg = Arg::new(flag.name)
        .long(flag.name)
        .short(short_name(flag.name))
        .value_name(flag.placeholder)
        .help(help_text(flag))
        .env(flag.variable())
        .hide_env_values(true)
        .allow_negative_numbers(true);
    match flag.arity {
        Arity::Single => arg,
        Arity::List => arg.action(ArgAction::Append),
        // A switch stands alone, or takes its value after an equals sign: `--wait=false`.
        Arity::Switch => arg
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
    }
}

/// clap does not know the choices or the default, so they are added in its style.
fn help_text(flag: &Description) -> String {
    let mut help = flag.help.to_owned();
    if !flag.choices.is_empty() {
        help += &format!(" [possible values: {}]", flag.choices.join(", "));
    }
    if let Some(default) = &flag.default {
        help += &format!(" [default: {default}]");
    }
    help
}

/// The same short flags as kubectl has.
fn short_name(long_name: &str) -> Option<char> {
    if long_name == flags::NAMESPACE.name {
        Some('n')
    } else if long_name == flags::OUTPUT.name {
        Some('o')
    } else if long_name == flags::ALL_NAMESPACES.name {
        Some('A')
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_subcommand_of_the_grammar_maps_to_its_own_variant() {
        let variants: Vec<Option<Subcommand>> = command()
            .get_subcommands()
            .map(|subcommand| Subcommand::from_name(subcommand.get_name()))
            .collect();
        assert_eq!(variants, Subcommand::ALL.map(Some));
    }

    #[test]
    fn an_unknown_name_maps_to_no_variant() {
        assert_eq!(Subcommand::from_name("doctors"), None);
        assert_eq!(Subcommand::from_name(""), None);
    }
}
