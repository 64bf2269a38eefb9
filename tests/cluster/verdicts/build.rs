//! Installs the webhook of a case on the lab, with its quirks.

use super::{
    calls::Caller,
    case::{Case, SecondTarget},
    firewall::Firewall,
    quirks::{BadLeaf, Manager, Quirk},
};
use crate::support::*;

const SECOND_PORT: u16 = 9443;

pub struct BuiltWebhook {
    /// This comes first, so that its rules go before the Pods do.
    firewall: Firewall,
    pub hook: TestWebhook,
    /// One for each entry that calls the Service `hook`.
    pub callers: Vec<Caller>,
    objects: Vec<Value>,
    /// The CA in every bundle at the start. It signs the leaves that certkeel does not issue.
    ca: CertAndKey,
    /// The leaf for the Secret, if certkeel does not issue it.
    leaf: CertAndKey,
    manager: Manager,
}

impl BuiltWebhook {
    /// Returns once the containers run and every quirk is in place.
    pub fn install(case: &Case) -> Self {
        let mut webhook = Self::healthy(case);
        for quirk in &case.quirks {
            webhook.change_objects(*quirk);
        }
        webhook.start(case);
        for quirk in &case.quirks {
            webhook.change_cluster(*quirk);
        }
        webhook
    }

    fn healthy(case: &Case) -> Self {
        let mut hook = match case.manager {
            Manager::Sidecar => TestWebhook::new("verdict", Mode::Sidecar, case.pods, ""),
            Manager::InjectOnly => {
                TestWebhook::new("verdict", Mode::Sidecar, case.pods, "--inject-only")
            }
            Manager::Library => TestWebhook::new("verdict", Mode::Library, case.pods, ""),
            _ => TestWebhook::new("verdict", Mode::Bare, case.pods, "--secret=hook-tls"),
        };
        let mut callers = vec![Caller::Admission(hook.ns.clone())];
        if case.has_second_service {
            let mut sibling = hook.sibling_without_pods("other");
            hook.extra_objects.append(&mut sibling);
        }
        match case.second_target {
            SecondTarget::None => {}
            SecondTarget::Mutating => {
                let name = format!("{}-mutating", hook.ns);
                let mut target = hook.configuration("Mutating", &name);
                target["webhooks"][0]["clientConfig"]["service"]["path"] = "/validate".into();
                hook.extra_objects.push(target);
                callers.push(Caller::Admission(name));
            }
            SecondTarget::Crd => {
                hook.extra_objects
                    .push(hook.crd("things", Conversion::Webhook));
                callers.push(Caller::Conversion);
            }
            SecondTarget::ApiService => {
                hook.extra_objects.push(hook.api_service());
                callers.push(Caller::ApiService);
            }
        }

        let objects = match case.manager {
            Manager::Certificate => hook.annotated_manifests(),
            _ => hook.manifests(),
        };
        let ca = new_ca("/CN=ca", P256, None);
        let mut webhook = Self {
            firewall: Firewall::default(),
            leaf: good_leaf(&hook, &ca, P256),
            hook,
            callers,
            objects,
            ca,
            manager: case.manager,
        };
        webhook.set_bundles(&webhook.ca.cert.clone());
        webhook
            .services()
            .for_each(|service| service["spec"]["ports"][0]["name"] = "https".into());
        if case.has_second_entry {
            webhook.add_second_entry(case.has_second_port);
        }
        let pod = pod_spec(&mut webhook.objects);
        pod["terminationGracePeriodSeconds"] = 1.into();
        if matches!(
            case.manager,
            Manager::Label | Manager::Certificate | Manager::OtherTool | Manager::Nobody
        ) {
            // A Pod whose webhook cannot be reached must still become ready.
            pod["containers"][0]["readinessProbe"] = Value::Null;
        }
        webhook
    }

    fn add_second_entry(&mut self, on_second_port: bool) {
        let label = format!("{}-second", self.hook.ns);
        let target = find_kind(&mut self.objects, "ValidatingWebhookConfiguration");
        let mut entry = target["webhooks"][0].clone();
        entry["name"] = "second.example.com".into();
        entry["objectSelector"]["matchLabels"]["probe"] = json!(label);
        if on_second_port {
            entry["clientConfig"]["service"]["port"] = 444.into();
        }
        push(&mut target["webhooks"], entry);
        if on_second_port {
            self.add_service_port(json!({"name": "again", "port": 444, "targetPort": "https"}));
        }
        self.callers.push(Caller::Admission(label));
    }

    /// Brings about the quirks that are in the manifests.
    fn change_objects(&mut self, quirk: Quirk) {
        let never_ready = json!([{"conditionType": "example.com/never"}]);
        match quirk {
            Quirk::EntryCallsMissingPort => {
                self.entries().last().unwrap()["service"]["port"] = 445.into()
            }
            Quirk::UdpPort => self.set_on_service_ports("protocol", "UDP".into()),
            Quirk::UnknownPortName => self.set_on_service_ports("targetPort", "web".into()),
            Quirk::ClosedTargetPort => self.set_on_service_ports("targetPort", 8444.into()),
            Quirk::HealthPortAsTargetPort => {
                self.set_on_service_ports("targetPort", HEALTH_PORT.into())
            }
            Quirk::NumericTargetPort => {
                self.set_on_service_ports("targetPort", WEBHOOK_PORT.into())
            }
            Quirk::UndeclaredPort => {
                self.set_on_service_ports("targetPort", WEBHOOK_PORT.into());
                let ports = self.container()["ports"].as_array_mut().unwrap();
                ports.retain(|port| port["name"] != "https");
            }
            Quirk::UncalledPlainPort => self.add_service_port(
                json!({"name": "metrics", "port": 80, "targetPort": HEALTH_PORT}),
            ),
            Quirk::TcpAndUdpPort => {
                let udp = json!({"name": "udp", "port": 443, "targetPort": 53, "protocol": "UDP"});
                let service = find_kind(&mut self.objects, "Service");
                service["spec"]["ports"]
                    .as_array_mut()
                    .unwrap()
                    .insert(0, udp);
            }
            Quirk::SelectorMatchesNothing => {
                self.set_on_services("selector", json!({"app": "typo"}))
            }
            Quirk::ManualEndpoints => {
                find_kind(&mut self.objects, "Service")["spec"]["selector"] = Value::Null
            }
            Quirk::Headless => self.set_on_services("clusterIP", "None".into()),
            Quirk::IgnoredByKubeProxy => {
                let labels = json!({"service.kubernetes.io/service-proxy-name": "other"});
                find_kind(&mut self.objects, "Service")["metadata"]["labels"] = labels;
            }
            Quirk::NodePort => self.set_on_services("type", "NodePort".into()),
            Quirk::LocalTrafficPolicy => {
                self.set_on_services("internalTrafficPolicy", "Local".into())
            }
            Quirk::DualStack => self.set_on_services("ipFamilyPolicy", "RequireDualStack".into()),
            Quirk::ListensOnIpv4Only => self.set_on_services("ipFamilies", json!(["IPv6"])),
            Quirk::Ipv6 => {
                self.set_on_services("ipFamilies", json!(["IPv6"]));
                self.listen_on("[::]");
            }
            Quirk::ExternalName => {
                find_kind(&mut self.objects, "Service")["metadata"]["name"] = "real".into()
            }
            Quirk::NoReadyPod => pod_spec(&mut self.objects)["readinessGates"] = never_ready,
            Quirk::PublishesUnreadyPods => {
                pod_spec(&mut self.objects)["readinessGates"] = never_ready;
                self.set_on_services("publishNotReadyAddresses", true.into());
            }
            Quirk::ListensOnLoopback => self.listen_on("127.0.0.1"),
            Quirk::ListensOnPodAddress => self.listen_on("$(POD_IP)"),
            Quirk::SpeaksPlainHttp => self.add_flag("--plain=0.0.0.0:8443"),
            Quirk::DemandsClientCertificate => self.add_flag("--client-ca=/certs/ca.crt"),
            Quirk::StaleAfterRenewal => self.add_flag("--reload-delay=1h"),
            Quirk::DeafPod => {
                let container = &mut self.add_pod(BadLeaf::OtherCa)["containers"][0];
                container["command"] = json!(["sleep"]);
                container["args"] = json!(["9999"]);
            }
            Quirk::StrayPod(bad) => {
                self.add_pod(bad);
            }
            Quirk::UnreadyStrayPod => {
                self.add_pod(BadLeaf::OtherCa)["readinessGates"] = never_ready
            }
            Quirk::PodWithoutThePort => {
                self.add_pod(BadLeaf::OtherCa)["containers"][0]["ports"] = Value::Null
            }
            Quirk::Serves(bad) => self.serve(bad),
            Quirk::SecondCertificate => self.add_second_certificate(),
            Quirk::FailsOpen => {
                find_kind(&mut self.objects, "ValidatingWebhookConfiguration")["webhooks"][0]["failurePolicy"] =
                    "Ignore".into()
            }
            Quirk::Intermediate => self.leaf = leaf_with_intermediate(&self.hook, &self.ca, ""),
            Quirk::RsaKey => self.leaf = good_leaf(&self.hook, &self.ca, RSA),
            Quirk::WildcardName => {
                self.leaf = self
                    .ca
                    .issue_leaf("/CN=leaf", &format!("*.{}.svc", self.hook.ns), P256)
            }
            Quirk::EmptyBundle => self.entries().last().unwrap()["caBundle"] = Value::Null,
            Quirk::WrongBundle => {
                self.entries().last().unwrap()["caBundle"] =
                    encode_base64(&new_ca("/CN=ca", P256, None).cert).into()
            }
            Quirk::ExpiredCaInBundle => {
                let expired = new_ca("/CN=ca", &format!("{P256} {EXPIRED}"), None);
                self.set_bundles(&(expired.cert + &self.ca.cert));
            }
            Quirk::LeafInBundle => self.set_bundles(&self.leaf.cert.clone()),
            Quirk::MissingService
            | Quirk::EndpointToNowhere
            | Quirk::FirewallDrops
            | Quirk::FirewallRejects
            | Quirk::FirewallRejectsController => {}
        }
    }

    /// Brings about the quirks that need running Pods.
    fn change_cluster(&mut self, quirk: Quirk) {
        let hook = &self.hook;
        let pods = self.own_pods();
        match quirk {
            Quirk::MissingService => delete(&hook.path("services/hook")),
            // Every Pod is blocked, because kube-proxy's rules pick an endpoint anew for each
            // retransmitted SYN. With one Pod left, most calls would only be slow.
            Quirk::FirewallDrops => {
                for pod in &pods {
                    self.firewall.block_api_server(pod, "DROP");
                }
            }
            Quirk::FirewallRejects => self.firewall.block_api_server(&pods[0], "REJECT"),
            Quirk::FirewallRejectsController => self
                .firewall
                .reject_between(&hook.leading_controller(), &pods[0]),
            Quirk::EndpointToNowhere => {
                // With `internalTrafficPolicy: Local`, only an endpoint on this node gets calls.
                let node = &pods[0]["spec"]["nodeName"];
                self.create_slice(vec![json!({"addresses": ["10.200.0.1"], "nodeName": node})]);
            }
            Quirk::ManualEndpoints => {
                let endpoint = |pod: &Value| {
                    let reference = json!({"kind": "Pod", "name": name(pod), "namespace": hook.ns});
                    json!({
                        "addresses": [pod["status"]["podIP"]],
                        "nodeName": pod["spec"]["nodeName"],
                        "targetRef": reference,
                    })
                };
                self.create_slice(pods.iter().map(endpoint).collect());
            }
            Quirk::ExternalName => {
                // The lab has no DNS, and an address is a valid external name too.
                let address = &get(&hook.path("services/real"))["spec"]["clusterIP"];
                let spec = json!({"type": "ExternalName", "externalName": address});
                create(
                    &hook.path("services"),
                    &json!({"metadata": {"name": "hook"}, "spec": spec}),
                );
            }
            Quirk::StaleAfterRenewal => {
                let ca = new_ca("/CN=renewed", P256, None);
                hook.put_leaf("hook-tls", &good_leaf(hook, &ca, P256), &ca);
                self.set_bundles(&ca.cert);
                let targets = self.objects.iter().filter(|object| is_target(object));
                apply(&targets.cloned().collect::<Vec<_>>());
            }
            _ => {}
        }
    }

    fn start(&mut self, case: &Case) {
        let hook = &self.hook;
        match case.manager {
            Manager::Label => hook.install_controller(1),
            Manager::Certificate => {
                hook.install_certificates_controller();
                let names = json!({"dnsNames": [hook.host(), format!("other.{}.svc", hook.ns)]});
                self.objects.extend([
                    hook.issuer("self", None),
                    hook.certificate("hook", "self", names),
                ]);
            }
            Manager::InjectOnly | Manager::Nobody => {
                hook.put_leaf("hook-tls", &self.leaf, &self.ca)
            }
            Manager::OtherTool => {
                hook.put_leaf("hook-tls", &self.leaf, &self.ca);
                hook.put_secret("hook-tls", &[("ca.key", &self.ca.key)]);
            }
            Manager::Sidecar | Manager::Library => {}
        }
        apply(&self.objects);
        if case.manager == Manager::Label {
            hook.label_for_controller("hook");
            if case.has_second_service {
                hook.label_for_controller("other");
            }
        }

        let stray_pods = self
            .objects
            .iter()
            .filter(|object| object["kind"] == "Pod")
            .count();
        wait_until("the containers to be ready", || {
            let mut pods = hook.pods();
            pods.retain(|pod| condition(pod, "ContainersReady")["status"] == "True");
            pods.len() == case.pods + stray_pods
        });
        // Until then the Service may have endpoints for only some of the Pods.
        wait_until("the EndpointSlices", || self.are_slices_current(case));
    }

    /// Whether every ready Pod that has the Service's port is a ready endpoint.
    fn are_slices_current(&self, case: &Case) -> bool {
        let has_no_endpoints = [
            Quirk::UdpPort,
            Quirk::UnknownPortName,
            Quirk::SelectorMatchesNothing,
            Quirk::ManualEndpoints,
        ];
        if has_no_endpoints.into_iter().any(|quirk| case.has(quirk)) {
            return true;
        }
        let slices = list(&self.slices_path());
        let endpoints: Vec<&Value> = slices
            .iter()
            .flat_map(|slice| items(&slice["endpoints"]))
            .collect();
        self.hook.pods().iter().all(|pod| {
            let is_gated = !pod["spec"]["readinessGates"].is_null();
            let is_ready = |endpoint: &&Value| {
                endpoint["targetRef"]["name"] == name(pod)
                    && endpoint["conditions"]["ready"] == true
            };
            is_gated || endpoints.iter().any(is_ready)
        })
    }

    /// The Pods of the Deployment.
    fn own_pods(&self) -> Vec<Value> {
        let mut pods = self.hook.pods();
        pods.retain(|pod| name(pod) != "stray");
        pods
    }

    /// Makes the Pods serve a bad leaf. Under the controller that comes from another Secret.
    fn serve(&mut self, bad: BadLeaf) {
        self.leaf = bad_leaf(&self.hook, &self.ca, bad);
        if matches!(self.manager, Manager::Label | Manager::Certificate) {
            self.hook.put_leaf("their-tls", &self.leaf, &self.ca);
            pod_spec(&mut self.objects)["volumes"][0]["secret"]["secretName"] = "their-tls".into();
        }
    }

    /// Adds a Pod that the Service selects and that serves a bad leaf. Returns its spec.
    fn add_pod(&mut self, bad: BadLeaf) -> &mut Value {
        let leaf = bad_leaf(&self.hook, &self.ca, bad);
        self.hook.put_leaf("stray-tls", &leaf, &self.ca);
        let mut spec = pod_spec(&mut self.hook.bare_manifests()).take();
        spec["volumes"][0]["secret"]["secretName"] = "stray-tls".into();
        spec["terminationGracePeriodSeconds"] = 1.into();
        push(
            &mut spec["containers"][0]["args"],
            "--listen=[::]:8443".into(),
        );
        let metadata =
            json!({"name": "stray", "namespace": self.hook.ns, "labels": {"app": "hook"}});
        self.objects
            .push(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
        &mut self.objects.last_mut().unwrap()["spec"]
    }

    /// Adds a container that serves another CA's leaf on another port, and a target that calls it.
    fn add_second_certificate(&mut self) {
        let target = add_second_server(&self.hook, &mut self.objects);
        self.callers.push(Caller::Admission(target));
    }

    fn create_slice(&self, endpoints: Vec<Value>) {
        let service = get(&self.hook.path("services/hook"));
        let on_endpoint = |port: &Value| json!({"name": port["name"], "port": WEBHOOK_PORT});
        let ports: Vec<Value> = items(&service["spec"]["ports"])
            .iter()
            .map(on_endpoint)
            .collect();
        let slice = json!({
            "metadata": {"name": "manual", "labels": {"kubernetes.io/service-name": "hook"}},
            "addressType": "IPv4",
            "ports": ports,
            "endpoints": endpoints,
        });
        create(&self.slices_path(), &slice);
    }

    fn slices_path(&self) -> String {
        format!(
            "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices",
            self.hook.ns
        )
    }

    fn listen_on(&mut self, host: &str) {
        let address = format!("{host}:{WEBHOOK_PORT}");
        if self.manager == Manager::Library {
            push(
                &mut self.container()["env"],
                json!({"name": "WEBHOOK_ADDR", "value": address}),
            );
        } else {
            self.add_flag(&format!("--listen={address}"));
        }
    }

    fn add_flag(&mut self, flag: &str) {
        push(&mut self.container()["args"], flag.into());
    }

    fn container(&mut self) -> &mut Value {
        &mut pod_spec(&mut self.objects)["containers"][0]
    }

    fn services(&mut self) -> impl Iterator<Item = &mut Value> {
        self.objects
            .iter_mut()
            .filter(|object| object["kind"] == "Service")
    }

    fn set_on_services(&mut self, field: &str, value: Value) {
        for service in self.services() {
            service["spec"][field] = value.clone();
        }
    }

    fn set_on_service_ports(&mut self, field: &str, value: Value) {
        for service in self.services() {
            for port in service["spec"]["ports"].as_array_mut().unwrap() {
                port[field] = value.clone();
            }
        }
    }

    fn add_service_port(&mut self, port: Value) {
        push(
            &mut find_kind(&mut self.objects, "Service")["spec"]["ports"],
            port,
        );
    }

    /// The objects with `service` and `caBundle`, of the entries that call the Service `hook`.
    fn entries(&mut self) -> impl Iterator<Item = &mut Value> {
        all_entries(&mut self.objects).filter(|entry| entry["service"]["name"] == "hook")
    }

    fn set_bundles(&mut self, pem: &str) {
        for entry in all_entries(&mut self.objects) {
            entry["caBundle"] = encode_base64(pem).into();
        }
    }
}

/// Adds a second container to the Deployment, with a leaf of its own CA on a port of its own, and
/// a target that calls it through the same Service. Returns that target's name.
pub fn add_second_server(hook: &TestWebhook, objects: &mut Vec<Value>) -> String {
    let ca = new_ca("/CN=second", P256, None);
    hook.put_leaf(
        "second-tls",
        &ca.issue_leaf("/CN=second", &hook.host(), P256),
        &ca,
    );
    let mut container = pod_spec(&mut hook.bare_manifests())["containers"][0].take();
    container["name"] = "second".into();
    container["ports"] = json!([{"name": "second", "containerPort": SECOND_PORT}]);
    container["volumeMounts"][0]["name"] = "second".into();
    push(
        &mut container["args"],
        json!(format!("--listen=[::]:{SECOND_PORT}")),
    );
    let pod = pod_spec(objects);
    push(&mut pod["containers"], container);
    push(
        &mut pod["volumes"],
        json!({"name": "second", "secret": {"secretName": "second-tls"}}),
    );

    let ports = &mut find_kind(objects, "Service")["spec"]["ports"];
    ports[0]["name"] = "https".into();
    push(
        ports,
        json!({"name": "second", "port": SECOND_PORT, "targetPort": "second"}),
    );
    let name = format!("{}-second-server", hook.ns);
    let mut target = hook.configuration("Validating", &name);
    let entry = &mut target["webhooks"][0]["clientConfig"];
    entry["service"]["port"] = SECOND_PORT.into();
    entry["caBundle"] = encode_base64(&ca.cert).into();
    objects.push(target);
    name
}

impl TestWebhook {
    /// A further Service that selects this webhook's Pods, and a target that calls it.
    fn sibling_without_pods(&self, name: &str) -> Vec<Value> {
        let mut service = find_kind(&mut self.bare_manifests(), "Service").take();
        service["metadata"]["name"] = name.into();
        let mut target = self.configuration("Validating", &self.sibling_configuration(name));
        target["webhooks"][0]["clientConfig"]["service"]["name"] = name.into();
        vec![service, target]
    }
}

fn is_target(object: &Value) -> bool {
    let kind = text(&object["kind"]);
    kind.ends_with("WebhookConfiguration")
        || ["CustomResourceDefinition", "APIService"].contains(&kind)
}

fn all_entries(objects: &mut [Value]) -> impl Iterator<Item = &mut Value> {
    let mut entries = Vec::new();
    for target in objects.iter_mut().filter(|object| is_target(object)) {
        if target["kind"] == "APIService" {
            entries.push(&mut target["spec"]);
        } else if target["kind"] == "CustomResourceDefinition" {
            entries.push(&mut target["spec"]["conversion"]["webhook"]["clientConfig"]);
        } else {
            for webhook in target["webhooks"].as_array_mut().unwrap() {
                // A call that a firewall drops ends sooner.
                webhook["timeoutSeconds"] = 5.into();
                entries.push(&mut webhook["clientConfig"]);
            }
        }
    }
    entries.into_iter()
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

/// A leaf for both Services. `options` go to OpenSSL.
fn good_leaf(hook: &TestWebhook, ca: &CertAndKey, options: &str) -> CertAndKey {
    let names = format!("{},DNS:other.{}.svc", hook.host(), hook.ns);
    ca.issue_leaf("/CN=leaf", &names, options)
}

/// A leaf whose `cert` also has its intermediate. `validity` is OpenSSL's options for that.
fn leaf_with_intermediate(hook: &TestWebhook, ca: &CertAndKey, validity: &str) -> CertAndKey {
    let intermediate = new_ca("/CN=intermediate", &format!("{P256} {validity}"), Some(ca));
    let mut leaf = good_leaf(hook, &intermediate, P256);
    leaf.cert += &intermediate.cert;
    leaf
}

fn bad_leaf(hook: &TestWebhook, ca: &CertAndKey, bad: BadLeaf) -> CertAndKey {
    let with = |options: &str| good_leaf(hook, ca, &format!("{P256} {options}"));
    match bad {
        BadLeaf::OtherCa => good_leaf(hook, &new_ca("/CN=ca", P256, None), P256),
        BadLeaf::Expired => with(EXPIRED),
        BadLeaf::NotYetValid => with("-not_before 20900101000000Z -not_after 20910101000000Z"),
        BadLeaf::WrongName => ca.issue_leaf("/CN=leaf", "elsewhere.example.com", P256),
        BadLeaf::ForClientsOnly => with("-addext extendedKeyUsage=clientAuth"),
        BadLeaf::MissingIntermediate => {
            good_leaf(hook, &new_ca("/CN=intermediate", P256, Some(ca)), P256)
        }
        BadLeaf::ExpiredIntermediate => leaf_with_intermediate(hook, ca, EXPIRED),
    }
}
