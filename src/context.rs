//! What the tasks of one replica share.

use std::sync::Arc;

use crate::{
    Settings,
    cluster::{Api, Cache},
    election::Seat,
    health::Health,
    tls::Resolver,
};

pub struct Context {
    pub settings: Arc<Settings>,
    pub api: Arc<Api>,
    pub cache: Cache,
    pub seat: Seat,
    pub health: Health,
    pub resolver: Arc<Resolver>,
}
