//! The namespace and name of an object.

/// A namespace and a name. A ClusterIssuer's namespace is empty.
pub type NamespacedName = (String, String);
