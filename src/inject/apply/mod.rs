//! Makes the changes that the plans call for.

use super::{
    Notes, Options, access, hazards,
    issuers::{self, Issuer},
    manifests::Manifests,
    notes::shell_word,
    plan::{Conversion, Renaming},
    references, sidecar, switch, targets,
};
use crate::{
    Error,
    model::{json::Json, service::MANAGED},
    settings::flags,
};

pub fn apply(
    manifests: &mut Manifests<'_>,
    conversions: &[Conversion],
    options: &Options,
    notes: &mut Notes,
) -> Result<(), Error> {
    for conversion in conversions {
        notes.turn_to(conversion.spec.owner.name());
        hazards::check_before(manifests, conversion, conversions, options, notes);
    }
    for conversion in conversions {
        notes.turn_to(conversion.spec.owner.name());
        targets::free(manifests, conversion, conversions, options, notes);
        follow_new_secret(manifests, conversion);
        if let Some(program) = conversion.source.program
            && !conversion.source.keeps_issuer
        {
            switch::switch_off(manifests, conversion, program, notes);
        }
        if options.controller {
            hand_to_controller(manifests, conversion, notes);
        } else {
            sidecar::add(manifests, conversion, options, notes)?;
        }
    }
    for conversion in conversions
        .iter()
        .filter(|conversion| !conversion.source.keeps_issuer)
    {
        notes.turn_to(conversion.spec.owner.name());
        issuers::take_out(manifests, conversion, notes);
    }
    if !options.controller {
        access::grant(manifests, conversions, options, notes)?;
    }
    for conversion in conversions {
        notes.turn_to(conversion.spec.owner.name());
        hazards::check_after(manifests, conversion, options, notes);
    }
    Ok(())
}

fn follow_new_secret(manifests: &mut Manifests<'_>, conversion: &Conversion) {
    let (Some(before), webhook) = (&conversion.source.secret, &conversion.source.webhook) else {
        return;
    };
    match conversion.renaming {
        Renaming::Nobody => {}
        Renaming::OwnPods => webhook.workloads.iter().for_each(|it| {
            references::rename(&mut manifests[it.index], before, &conversion.secret)
        }),
        Renaming::Everybody => {
            references::rename_everywhere(manifests, &webhook.namespace, before, &conversion.secret)
        }
    }
}

/// The controller finds the targets by itself, and takes the other flags from annotations.
fn hand_to_controller(manifests: &mut Manifests<'_>, conversion: &Conversion, notes: &mut Notes) {
    let Conversion {
        spec,
        secret,
        source,
        ..
    } = conversion;
    let mut annotations = conversion.flags.clone();
    let of_certificate = |flag: &str| {
        flags::CERTIFICATE
            .iter()
            .any(|known| known.describe().name == flag)
    };
    annotations.retain(|flag, _| {
        of_certificate(flag) || [flags::SECRET.name, flags::RESTART_AFTER.name].contains(&flag)
    });
    for name in spec.services() {
        let Some(index) = manifests.find("Service", &spec.namespace, name) else {
            continue;
        };
        let metadata = manifests[index].at("metadata");
        *metadata.at("labels").at(MANAGED) = "true".into();
        for (flag, text) in annotations.iter() {
            *metadata
                .at("annotations")
                .at(&format!("certkeel.io/{flag}")) = text.into();
        }
    }
    if source.issuer == Issuer::Certkeel {
        return;
    }
    let services = spec
        .services()
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(",");
    for secret in std::iter::once(secret).chain(spec.signer.user_ca_secret()) {
        let (secret, namespace) = (shell_word(secret), &spec.namespace);
        notes.run_first(format!(
            "kubectl annotate secret {secret} -n {namespace} --overwrite certkeel.io/services={services}"
        ));
    }
    notes.remark(
        "nothing happens until the controller is installed: see `certkeel manifests`".into(),
    );
}
