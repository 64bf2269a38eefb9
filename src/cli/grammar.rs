//! The commands, their help, and which flags each takes.

use clap::{Arg, ArgAction, ArgMatches, Command, parser::ValueSource, value_parser};
use clap_complete::Shell;

use crate::settings::{
    Arity, Description, Flags, counts_as_unset,
    flags::{self, Group},
};

const TARGETS_HEADING: &str = "Targets (repeat a flag, or use commas)";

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
        .subcommands([
            run(),
            controller(),
            ensure(),
            status(),
            rotate(),
            doctor(),
            inject(),
            uninstall(),
            manifests(),
            completions(),
        ])
}

/// What one command was given, by flag or by variable.
pub fn given(matches: &ArgMatches) -> Flags {
    let mut given = Flags::default();
    for name in matches.ids().map(clap::Id::as_str) {
        let Ok(Some(values)) = matches.try_get_many::<String>(name) else {
            continue;
        };
        let text = values.cloned().collect::<Vec<_>>().join(",");
        if !counts_as_unset(&text) || matches.value_source(name) != Some(ValueSource::EnvVariable) {
            given.insert(name, text);
        }
    }
    given
}

pub fn completion_script(matches: &ArgMatches) -> String {
    let mut script = Vec::new();
    if let Some(shell) = matches.get_one::<Shell>("shell") {
        clap_complete::generate(*shell, &mut command(), "certkeel", &mut script);
    }
    String::from_utf8_lossy(&script).into_owned()
}

fn run() -> Command {
    let examples = [
        "certkeel run --service my-webhook --validating my-webhook --cert-dir /certs --verify-port 8443",
        "certkeel run --service my-webhook --mutating my-webhook --listen :8443 --forward 127.0.0.1:8080",
    ];
    described(
        "run",
        "Keep a webhook's certificate valid, as its sidecar",
        &examples,
    )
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
    described(
        "controller",
        about,
        &["certkeel controller --namespaces team-a,team-b --cert-lifetime 30d"],
    )
    .args(args(&[
        &flags::NAMESPACES,
        &flags::CERTIFICATES,
        &flags::CLUSTER_RESOURCE_NAMESPACE,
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
    let examples = [
        "certkeel manifests --image IMAGE | kubectl apply -f -",
        "kubectl label service my-webhook certkeel.io/managed=true",
    ];
    described(
        "manifests",
        "Print the controller's install, for namespace certkeel-system unless -n names another",
        &examples,
    )
    .args(args(&[
        &flags::IMAGE,
        &flags::OWN_NAMESPACE,
        &flags::NAMESPACES,
        &flags::CERTIFICATES,
        &flags::CLUSTER_RESOURCE_NAMESPACE,
        &flags::NO_POLICY,
    ]))
}

fn ensure() -> Command {
    let examples = ["certkeel ensure --service my-webhook --validating my-webhook"];
    described(
        "ensure",
        "Bring the certificate and the bundles up to date once, then exit",
        &examples,
    )
    .args(args(flags::WEBHOOK_IDENTITY))
    .args(args(&[&flags::TIMEOUT, &flags::LOG_FORMAT]))
    .args(args_under(TARGETS_HEADING, flags::TARGETS))
    .args(args_under("Certificate", flags::CERTIFICATE))
}

fn status() -> Command {
    let examples = [
        "certkeel status -A",
        "certkeel status --service my-webhook -n my-namespace",
        "certkeel status --service my-webhook --wait -o json",
    ];
    described(
        "status",
        "Show the certificate, the targets and the replicas; exit 1 unless Ready",
        &examples,
    )
    .args(args(flags::WEBHOOK_IDENTITY))
    .args(args(&[
        &flags::ALL_NAMESPACES,
        &flags::WAIT,
        &flags::TIMEOUT,
        &flags::OUTPUT,
    ]))
}

fn rotate() -> Command {
    let examples = [
        "certkeel rotate --service my-webhook --wait",
        "certkeel rotate --service my-webhook --ca --force --wait",
    ];
    described(
        "rotate",
        "Ask the leader for a new certificate or a new CA",
        &examples,
    )
    .args(args(flags::WEBHOOK_IDENTITY))
    .args(args(&[
        &flags::WAIT,
        &flags::TIMEOUT,
        &flags::CA,
        &flags::FORCE,
    ]))
}

fn doctor() -> Command {
    let about =
        "Find what is wrong with a webhook's TLS, with or without certkeel; changes nothing";
    described(
        "doctor",
        about,
        &[
            "certkeel doctor -A",
            "certkeel doctor --service my-webhook -n my-namespace",
        ],
    )
    .args(args(flags::WEBHOOK_IDENTITY))
    .args(args(&[&flags::ALL_NAMESPACES]))
}

fn inject() -> Command {
    let examples = [
        "certkeel inject install.yaml --image IMAGE | kubectl apply -f -",
        "helm template my-chart | certkeel inject --image IMAGE --service my-webhook",
        "certkeel inject install.yaml --controller | kubectl apply -f -",
    ];
    described(
        "inject",
        "Add certkeel to a webhook's manifests, and take out what it replaces",
        &examples,
    )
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
    let examples = [
        "certkeel uninstall --service gatekeeper-webhook-service -n gatekeeper-system --rotator-ca gatekeeper-ca",
    ];
    described(
        "uninstall",
        "Hand a webhook back to its old issuer, and remove what certkeel has left",
        &examples,
    )
    .args(args(flags::WEBHOOK_IDENTITY))
    .args(args(&[&flags::ROTATOR_CA, &flags::TIMEOUT]))
}

fn completions() -> Command {
    described(
        "completions",
        "Print completions for a shell",
        &["source <(certkeel completions bash)"],
    )
    .arg(
        Arg::new("shell")
            .required(true)
            .value_parser(value_parser!(Shell)),
    )
}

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

/// clap only collects the text. The flag's own type reads it, as it does for the library.
fn arg(flag: &Description) -> Arg {
    let mut help = flag.help.to_owned();
    if !flag.choices.is_empty() {
        help += &format!(" [possible values: {}]", flag.choices.join(", "));
    }
    if let Some(default) = &flag.default {
        help += &format!(" [default: {default}]");
    }
    let short = [
        (flags::NAMESPACE.name, 'n'),
        (flags::OUTPUT.name, 'o'),
        (flags::ALL_NAMESPACES.name, 'A'),
    ]
    .into_iter()
    .find(|(name, _)| *name == flag.name);
    let arg = Arg::new(flag.name)
        .long(flag.name)
        .short(short.map(|(_, letter)| letter))
        .value_name(flag.placeholder)
        .help(help)
        .env(flag.variable())
        .hide_env_values(true)
        .allow_negative_numbers(true);
    match flag.shape {
        Arity::Single => arg,
        Arity::List => arg.action(ArgAction::Append),
        Arity::Switch => arg
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
    }
}
