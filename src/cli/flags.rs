//! The command line's grammar and help.

use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command, parser::ValueSource, value_parser};
use clap_complete::Shell;

use crate::{Error, Settings, settings::parse_duration};

/// The flags and variables that one command was given.
pub struct Given<'a>(pub &'a ArgMatches);

pub fn command() -> Command {
    let command = |name: &'static str, about: &'static str, examples: &'static str| {
        Command::new(name).about(about).after_help(format!("Examples:\n{examples}"))
    };
    let waiting = |what: &'static str| [switch("wait", what), timeout()];
    let run = command(
        "run",
        "Keep a webhook's certificate valid, as its sidecar",
        "  certkeel run --service my-webhook --validating my-webhook --cert-dir /certs --verify-port 8443
  certkeel run --service my-webhook --mutating my-webhook --listen :8443 --forward 127.0.0.1:8080",
    );
    let ensure = command(
        "ensure",
        "Bring the certificate and the bundles up to date once, then exit",
        "  certkeel ensure --service my-webhook --validating my-webhook",
    );
    let status = command(
        "status",
        "Show the certificate, the targets and the replicas; exit 1 unless Ready",
        "  certkeel status --service my-webhook -n my-namespace\n  certkeel status --service my-webhook --wait -o json",
    );
    let rotate = command(
        "rotate",
        "Ask the leader for a new certificate or a new CA",
        "  certkeel rotate --service my-webhook --wait\n  certkeel rotate --service my-webhook --ca --force --wait",
    );
    let doctor = command(
        "doctor",
        "Find what is wrong with a webhook's TLS, with or without certkeel; changes nothing",
        "  certkeel doctor --service my-webhook -n my-namespace",
    );
    let inject = command(
        "inject",
        "Add certkeel to a webhook's manifests, and take out what it replaces",
        "  certkeel inject install.yaml --image IMAGE | kubectl apply -f -
  helm template my-chart | certkeel inject --image IMAGE --service my-webhook",
    );
    let completions = command("completions", "Print completions for a shell", "  source <(certkeel completions bash)");
    command(
        "certkeel",
        "TLS certificates for Kubernetes webhooks, rotated without a failed request",
        "  certkeel inject install.yaml --image IMAGE | kubectl apply -f -\n  certkeel status --service my-webhook --wait",
    )
    .version(env!("CARGO_PKG_VERSION"))
    .subcommand_required(true)
    .arg_required_else_help(true)
    .subcommands([
        run.args(place()).args(certificate()).args(delivery()).arg(log_format()),
        ensure.args(place()).args(certificate()).args([timeout(), log_format()]),
        status.args(place()).args(waiting("Wait until Ready is true")).arg(output()),
        rotate.args(place()).args(waiting("Wait until it is done, and show each stage")).args([
            switch("ca", "Replace the CA too"),
            switch("force", "With --ca, drop the old CA without waiting for the Pods; for a leaked key"),
        ]),
        doctor.args(place()),
        inject.args(injection()),
        completions.arg(Arg::new("shell").required(true).value_parser(value_parser!(Shell))),
    ])
}

pub fn completions(matches: &ArgMatches) -> String {
    let mut script = Vec::new();
    if let Some(shell) = matches.get_one::<Shell>("shell") {
        clap_complete::generate(*shell, &mut command(), "certkeel", &mut script);
    }
    String::from_utf8_lossy(&script).into_owned()
}

impl Given<'_> {
    /// Lists are joined by commas. An empty variable counts as unset, since templates often leave them so.
    pub fn text(&self, flag: &str) -> Option<String> {
        let values = self.0.try_get_many::<String>(flag).ok()??;
        let text = values.cloned().collect::<Vec<_>>().join(",");
        (!text.is_empty() || self.0.value_source(flag) != Some(ValueSource::EnvVariable)).then_some(text)
    }

    pub fn is_on(&self, flag: &str) -> Result<bool, Error> {
        self.text(flag).map_or(Ok(false), |text| crate::settings::parse_switch(flag, &text))
    }

    /// Whether the flag has the second of its two values. The first is the default.
    pub fn picks(&self, flag: &str, [usual, other]: [&str; 2]) -> Result<bool, Error> {
        match self.text(flag) {
            Some(text) if text != usual && text != other => {
                Err(Error::flag(flag, &text, &format!("use {usual} or {other}")))
            }
            text => Ok(text.as_deref() == Some(other)),
        }
    }

    pub fn port(&self, flag: &str) -> Result<Option<u16>, Error> {
        let parse = |text: String| {
            let port = text.parse().ok().filter(|port| *port > 0);
            port.ok_or_else(|| Error::flag(flag, &text, "use a port from 1 to 65535, such as 8443"))
        };
        self.text(flag).map(parse).transpose()
    }

    pub fn timeout(&self) -> Result<Duration, Error> {
        parse_duration("timeout", self.text("timeout").as_deref().unwrap_or("5m"))
    }

    pub fn settings(&self) -> Result<Settings, Error> {
        let settings = Settings::from_flags(|flag| self.text(flag))?;
        settings.check().map(|()| settings)
    }
}

fn place() -> [Arg; 4] {
    [
        flag("service", "NAME", "The webhook's Service (required)"),
        flag("namespace", "NAME", "The Service's namespace [default: POD_NAMESPACE, else the kubeconfig's]").short('n'),
        flag("secret", "NAME", "The serving Secret [default: <service>-tls]"),
        flag("context", "NAME", "The kubeconfig context"),
    ]
}

fn certificate() -> impl Iterator<Item = Arg> {
    let targets = [
        list("validating", "NAME", "A ValidatingWebhookConfiguration"),
        list("mutating", "NAME", "A MutatingWebhookConfiguration"),
        list("crd", "NAME", "A CRD with a conversion webhook"),
        list("api-service", "NAME", "An APIService"),
    ];
    let certificate = [
        list("dns-name", "NAME", "A further DNS name"),
        list("ip-address", "IP", "An IP address to name"),
        flag("cluster-domain", "DOMAIN", "The cluster's DNS domain [default: cluster.local]"),
        switch("client-auth", "Make it a client certificate too"),
        flag("cert-lifetime", "DURATION", "The leaf's lifetime [default: 90d]"),
        flag("ca-lifetime", "DURATION", "The CA's lifetime [default: 1y]"),
        flag("settle", "DURATION", "How long every target holds a new CA before it signs [default: 5s]"),
        flag("key-type", "TYPE", "ecdsa-p256 (default), ecdsa-p384, rsa-2048 or rsa-4096"),
        flag("cert-name", "KEY", "The certificate's key in the Secret [default: tls.crt]"),
        flag("key-name", "KEY", "The private key's key in the Secret [default: tls.key]"),
        flag("ca-name", "KEY", "The CA list's key in the Secret [default: ca.crt]"),
        switch("adopt", "Take over a certificate that another tool left"),
        switch("inject-only", "Leave the Secret to another issuer"),
        flag("ca-secret", "NAME", "Sign with the CA in this Secret"),
    ];
    let targets = targets.into_iter().map(|arg| arg.help_heading("Targets (repeat a flag, or use commas)"));
    targets.chain(certificate.map(|arg| arg.help_heading("Certificate")))
}

fn delivery() -> [Arg; 6] {
    [
        flag("cert-dir", "DIR", "Where the Secret is mounted, or where direct delivery writes"),
        flag("delivery", "HOW", "mount (default with --cert-dir) or direct"),
        flag("verify-port", "PORT", "The webhook's TLS port; without it, old CAs stay until they expire"),
        flag("listen", "ADDR", "End TLS on this address, such as :8443"),
        flag("forward", "ADDR", "The webhook's plain HTTP address, such as 127.0.0.1:8080"),
        flag("health-addr", "ADDR", "Where to serve the probes, /metrics and /status [default: :9797]"),
    ]
    .map(|arg| arg.help_heading("Delivery"))
}

fn injection() -> [Arg; 8] {
    [
        Arg::new("file").value_name("FILE").help("YAML or JSON manifests [default: - for standard input]"),
        flag("image", "IMAGE", "certkeel's image (required)"),
        flag("service", "NAME", "The webhook's Service, if there are several"),
        flag("namespace", "NAME", "The Service's namespace, if the manifests do not say").short('n'),
        flag("container", "NAME", "The webhook's container"),
        flag("port", "PORT", "The port on which that container serves TLS"),
        flag("secret", "NAME", "The Secret with its certificate"),
        switch("no-policy", "Leave out the admission policy, which needs Kubernetes 1.30"),
    ]
}

fn timeout() -> Arg {
    flag("timeout", "DURATION", "How long to wait [default: 5m]")
}

fn output() -> Arg {
    flag("output", "FORMAT", "table (default) or json").short('o')
}

fn log_format() -> Arg {
    flag("log-format", "FORMAT", "text (default) or json")
}

fn flag(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    let variable = format!("CERTKEEL_{}", name.replace('-', "_").to_ascii_uppercase());
    Arg::new(name)
        .long(name)
        .value_name(value)
        .help(help)
        .env(variable)
        .hide_env_values(true)
        .allow_negative_numbers(true)
}

fn list(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    flag(name, value, help).action(ArgAction::Append)
}

fn switch(name: &'static str, help: &'static str) -> Arg {
    flag(name, "BOOL", help).num_args(0..=1).require_equals(true).default_missing_value("true")
}
