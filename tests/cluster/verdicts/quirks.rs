//! The ways in which a webhook can be wrong, or unusual and still right, and what each leads to.
//! `build.rs` brings them about.

/// Who keeps the certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manager {
    Sidecar,
    Library,
    Label,
    Certificate,
    InjectOnly,
    /// The Secret looks like cert-controller's.
    OtherTool,
    Nobody,
}

impl Manager {
    pub const ALL: [Self; 7] = [
        Self::Sidecar,
        Self::Library,
        Self::Label,
        Self::Certificate,
        Self::InjectOnly,
        Self::OtherTool,
        Self::Nobody,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    MissingService,
    EntryCallsMissingPort,
    UdpPort,
    UnknownPortName,
    ClosedTargetPort,
    HealthPortAsTargetPort,
    SelectorMatchesNothing,
    NoReadyPod,
    EndpointToNowhere,
    Headless,
    IgnoredByKubeProxy,
    ListensOnLoopback,
    ListensOnIpv4Only,
    SpeaksPlainHttp,
    DemandsClientCertificate,
    FirewallDrops,
    FirewallRejects,
    DeafPod,
    StrayPod(BadLeaf),
    Serves(BadLeaf),
    StaleAfterRenewal,
    EmptyBundle,
    WrongBundle,

    NumericTargetPort,
    UndeclaredPort,
    UncalledPlainPort,
    TcpAndUdpPort,
    NodePort,
    DualStack,
    Ipv6,
    ExternalName,
    LocalTrafficPolicy,
    ManualEndpoints,
    PublishesUnreadyPods,
    ListensOnPodAddress,
    UnreadyStrayPod,
    PodWithoutThePort,
    SecondCertificate,
    FirewallRejectsController,
    FailsOpen,
    Intermediate,
    RsaKey,
    WildcardName,
    ExpiredCaInBundle,
    LeafInBundle,
}

/// Why an API server refuses a leaf.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BadLeaf {
    OtherCa,
    Expired,
    NotYetValid,
    WrongName,
    ForClientsOnly,
    MissingIntermediate,
    ExpiredIntermediate,
}

/// The parts of a webhook that quirks change. Two quirks of one case never change the same part, so
/// that neither undoes the other.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Entry,
    ServiceType,
    Ports,
    Endpoints,
    Listener,
    Firewall,
    ExtraPod,
    Leaf,
    Bundle,
}

#[derive(Clone, Copy)]
pub struct Traits {
    /// Some of the API server's calls fail.
    pub fails: bool,
    /// The design lets a step be unknown, even for an administrator.
    pub is_unknown: bool,
    /// Calls work, and `Ready` stays false as for an unfinished rollout.
    pub is_never_ready: bool,
    /// The managers whose leader has the evidence to report the fault.
    pub seen_by: &'static [Manager],
    /// The managers under which it can be brought about, and is not repaired.
    pub managers: &'static [Manager],
    pub changes: &'static [Part],
}

pub const QUIRKS: &[Quirk] = {
    use BadLeaf::*;
    use Quirk::*;
    &[
        MissingService,
        EntryCallsMissingPort,
        UdpPort,
        UnknownPortName,
        ClosedTargetPort,
        HealthPortAsTargetPort,
        SelectorMatchesNothing,
        NoReadyPod,
        EndpointToNowhere,
        Headless,
        IgnoredByKubeProxy,
        ListensOnLoopback,
        ListensOnIpv4Only,
        SpeaksPlainHttp,
        DemandsClientCertificate,
        FirewallDrops,
        FirewallRejects,
        DeafPod,
        StrayPod(OtherCa),
        StrayPod(Expired),
        StrayPod(WrongName),
        Serves(OtherCa),
        Serves(Expired),
        Serves(NotYetValid),
        Serves(WrongName),
        Serves(ForClientsOnly),
        Serves(MissingIntermediate),
        Serves(ExpiredIntermediate),
        StaleAfterRenewal,
        EmptyBundle,
        WrongBundle,
        NumericTargetPort,
        UndeclaredPort,
        UncalledPlainPort,
        TcpAndUdpPort,
        NodePort,
        DualStack,
        Ipv6,
        ExternalName,
        LocalTrafficPolicy,
        ManualEndpoints,
        PublishesUnreadyPods,
        ListensOnPodAddress,
        UnreadyStrayPod,
        PodWithoutThePort,
        SecondCertificate,
        FirewallRejectsController,
        FailsOpen,
        Intermediate,
        RsaKey,
        WildcardName,
        ExpiredCaInBundle,
        LeafInBundle,
    ]
};

const LEADERS: &[Manager] = &[
    Manager::Sidecar,
    Manager::Library,
    Manager::Label,
    Manager::Certificate,
    Manager::InjectOnly,
];
const IN_POD: &[Manager] = &[Manager::Sidecar, Manager::Library, Manager::InjectOnly];
const CONTROLLER: &[Manager] = &[Manager::Label, Manager::Certificate];
const UNMANAGED: &[Manager] = &[Manager::OtherTool, Manager::Nobody];
const OTHER_ISSUER: &[Manager] = &[Manager::InjectOnly, Manager::OtherTool, Manager::Nobody];
const NOT_IN_POD: &[Manager] = &[
    Manager::Label,
    Manager::Certificate,
    Manager::OtherTool,
    Manager::Nobody,
];
const NOT_LIBRARY: &[Manager] = &[
    Manager::Sidecar,
    Manager::Label,
    Manager::Certificate,
    Manager::InjectOnly,
    Manager::OtherTool,
    Manager::Nobody,
];

impl Quirk {
    pub fn traits(self) -> Traits {
        use Part::*;
        match self {
            Self::MissingService => fault(&[ServiceType, Endpoints]),
            Self::EntryCallsMissingPort => fault(&[Entry]).seen_by(LEADERS),
            Self::UdpPort | Self::UnknownPortName => fault(&[Ports]).seen_by(LEADERS),
            Self::ClosedTargetPort => fault(&[Ports]),
            Self::HealthPortAsTargetPort => fault(&[Ports]).only(IN_POD),
            Self::SelectorMatchesNothing => fault(&[Endpoints]).seen_by(IN_POD),
            Self::NoReadyPod => fault(&[Endpoints]).seen_by(IN_POD),
            Self::EndpointToNowhere => fault(&[Endpoints, Ports, Listener]).unknown(),
            Self::Headless | Self::IgnoredByKubeProxy => fault(&[ServiceType]).unknown(),
            Self::ListensOnLoopback => fault(&[Listener]),
            Self::ListensOnIpv4Only => fault(&[Listener]).seen_by(CONTROLLER),
            Self::SpeaksPlainHttp => fault(&[Listener]).only(NOT_IN_POD).seen_by(CONTROLLER),
            Self::DemandsClientCertificate => fault(&[Listener, Leaf]).only(NOT_LIBRARY).unknown(),
            Self::FirewallDrops | Self::FirewallRejects => fault(&[Firewall]),
            Self::DeafPod => fault(&[ExtraPod]),
            Self::StrayPod(_) => fault(&[ExtraPod]).seen_by(CONTROLLER),
            Self::Serves(_) => fault(&[Leaf]).only(NOT_IN_POD).seen_by(CONTROLLER),
            Self::StaleAfterRenewal => fault(&[Leaf, Bundle]).only(UNMANAGED),
            Self::EmptyBundle | Self::WrongBundle => fault(&[Bundle]).only(UNMANAGED),

            Self::NumericTargetPort
            | Self::UndeclaredPort
            | Self::UncalledPlainPort
            | Self::TcpAndUdpPort => harmless(&[Ports]),
            Self::NodePort => harmless(&[ServiceType]),
            Self::DualStack | Self::Ipv6 => harmless(&[Listener]),
            Self::ExternalName => harmless(&[ServiceType, Entry, Endpoints, Listener])
                .only(UNMANAGED)
                .unknown(),
            Self::LocalTrafficPolicy => harmless(&[ServiceType]).unknown(),
            Self::ManualEndpoints => {
                harmless(&[Endpoints, Ports, Listener, ExtraPod]).only(UNMANAGED)
            }
            Self::PublishesUnreadyPods => harmless(&[Endpoints, ExtraPod]).never_ready(),
            Self::ListensOnPodAddress => harmless(&[Listener]).only(NOT_LIBRARY).unknown(),
            Self::UnreadyStrayPod => harmless(&[ExtraPod]).never_ready(),
            Self::PodWithoutThePort => harmless(&[ExtraPod, Ports]),
            Self::SecondCertificate => harmless(&[Ports, Leaf, Bundle]).only(NOT_IN_POD),
            Self::FirewallRejectsController => harmless(&[Firewall]).only(CONTROLLER),
            Self::FailsOpen => harmless(&[Entry]),
            Self::Intermediate | Self::RsaKey | Self::WildcardName => {
                harmless(&[Leaf]).only(OTHER_ISSUER)
            }
            Self::ExpiredCaInBundle => harmless(&[Bundle]).only(UNMANAGED),
            Self::LeafInBundle => harmless(&[Bundle, Leaf]).only(UNMANAGED),
        }
    }
}

fn harmless(changes: &'static [Part]) -> Traits {
    Traits {
        fails: false,
        is_unknown: false,
        is_never_ready: false,
        seen_by: &[],
        managers: &Manager::ALL,
        changes,
    }
}

fn fault(changes: &'static [Part]) -> Traits {
    Traits {
        fails: true,
        ..harmless(changes)
    }
}

impl Traits {
    fn unknown(mut self) -> Self {
        self.is_unknown = true;
        self
    }

    fn never_ready(mut self) -> Self {
        self.is_never_ready = true;
        self
    }

    fn seen_by(mut self, managers: &'static [Manager]) -> Self {
        self.seen_by = managers;
        self
    }

    fn only(mut self, managers: &'static [Manager]) -> Self {
        self.managers = managers;
        self
    }
}
