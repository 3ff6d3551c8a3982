//! The programs that kubebale configures.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    LocalProxy,
    Vip,
    Kubelet,
}

impl Component {
    /// These components have a table of their own in the spec.
    pub const CONFIGURABLE: [Self; 5] = [
        Self::Etcd,
        Self::ApiServer,
        Self::ControllerManager,
        Self::Scheduler,
        Self::Kubelet,
    ];

    /// Returns the component's name in the spec.
    pub fn key(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "api-server",
            Self::ControllerManager => "controller-manager",
            Self::Scheduler => "scheduler",
            Self::LocalProxy => "local-proxy",
            Self::Vip => "vip",
            Self::Kubelet => "kubelet",
        }
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::LocalProxy => "haproxy",
            Self::Vip => "keepalived",
            Self::Kubelet => "kubelet",
        }
    }

    /// Returns the name of the component's static pod. The kubelet has none, since it runs as a systemd unit.
    pub fn pod(self) -> Option<&'static str> {
        match self {
            Self::Kubelet => None,
            Self::LocalProxy => Some("local-proxy"),
            _ => Some(self.program()),
        }
    }
}
