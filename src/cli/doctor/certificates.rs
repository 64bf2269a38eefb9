//! `certkeel doctor --certificates`: reads all that depends on cert-manager, before it is replaced.

use k8s_openapi::api::{networking::v1::Ingress, storage::v1::CSIDriver};

use crate::{
    api_error::ApiError,
    cli::discover::Discovery,
    clock::NextWake,
    cluster::{api::Api, certificates},
    error::Error,
    model::{kind::Kind, meta::Meta},
    plan::certificates::{crds, objects::CertificateObjects, scope::CertificateScope},
    settings::{Flags, check_label, flags},
    verdict::{
        cert_manager_removal,
        codes::Code,
        finding::{Finding, add_new},
    },
};

const GATEWAY: Kind = Kind {
    name: "Gateway",
    group: "gateway.networking.k8s.io",
    api_version: "gateway.networking.k8s.io/v1",
    plural: "gateways",
    namespaced: true,
};
const ROUTE: Kind = Kind {
    name: "Route",
    group: "route.openshift.io",
    api_version: "route.openshift.io/v1",
    plural: "routes",
    namespaced: true,
};
const CERTIFICATE_REQUEST: Kind =
    Kind::of_cert_manager("CertificateRequest", "certificaterequests");

/// The findings, errors first, and the number of Certificates that were checked.
pub async fn check(given: &Flags) -> Result<(Vec<Finding>, usize), Error> {
    if given.contains(flags::SERVICE.name) {
        return Err(Error::Settings(
            "--certificates checks the whole cluster: leave --service out".into(),
        ));
    }
    let resource_namespace = flags::CLUSTER_RESOURCE_NAMESPACE.read(given)?;
    check_label(flags::CLUSTER_RESOURCE_NAMESPACE.name, &resource_namespace)?;
    let scope = CertificateScope::whole_cluster(&resource_namespace);
    let mut discovery = Discovery::connect_to_cluster(given).await?;
    discovery.list_targets().await?;
    let api = &discovery.api;

    let mut objects = CertificateObjects {
        targets: discovery.targets(),
        ..CertificateObjects::default()
    };
    for kind in crds::KINDS {
        certificates::read_resources(api, &kind.everywhere(), &mut objects).await?;
    }
    certificates::read_secrets(api, objects.secrets_to_read(&scope), &mut objects).await;
    certificates::read_passwords(api, &mut objects).await;

    let mut findings =
        cert_manager_removal::unserved(&objects, &scope, &mut NextWake::new(api.now()));
    for what in discovery.unlisted_kinds() {
        findings.push(Finding::new(Code::Unreadable, what));
    }
    add_other_users(api, &mut findings).await;
    for kind in crds::KINDS {
        let id = crds::id_of(kind);
        let query = Kind::from(id.kind).named("", &id.name).query();
        let found =
            certificates::read_metadata(api, &query, cert_manager_removal::crd_at_risk).await;
        add(&mut findings, query.kind, found);
    }
    findings.sort_by_key(|finding| finding.severity);
    Ok((findings, objects.certificates.len()))
}

/// Adds what uses cert-manager in another way than through a Certificate of its own.
async fn add_other_users(api: &Api, findings: &mut Vec<Finding>) {
    for kind in [Kind::of::<Ingress>(), GATEWAY, ROUTE] {
        let check = |metadata: &Meta| cert_manager_removal::annotated_object(kind.name, metadata);
        add(
            findings,
            kind,
            certificates::read_metadata(api, &kind.everywhere(), check).await,
        );
    }
    let requests = CERTIFICATE_REQUEST.everywhere();
    let found =
        certificates::read_metadata(api, &requests, cert_manager_removal::certificate_request)
            .await;
    add(findings, requests.kind, found);

    let drivers = Kind::of::<CSIDriver>().cluster_wide().everywhere();
    let found = certificates::read_metadata(api, &drivers, cert_manager_removal::csi_driver).await;
    add(findings, drivers.kind, found);

    match certificates::requested_signers(api).await {
        Ok(signers) => add_new(
            findings,
            signers
                .iter()
                .filter_map(|signer| cert_manager_removal::signing_request(signer)),
        ),
        Err(error) => findings.push(unchecked("certificatesigningrequests", &error)),
    }
}

fn add(findings: &mut Vec<Finding>, kind: Kind, found: Result<Vec<Finding>, ApiError>) {
    match found {
        Ok(found) => add_new(findings, found),
        Err(error) => findings.push(unchecked(kind.plural, &error)),
    }
}

fn unchecked(what: &str, error: &ApiError) -> Finding {
    Finding::new(
        Code::RenewalUnchecked,
        format!("{what} cannot be listed: {error}"),
    )
}
