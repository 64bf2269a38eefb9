//! The tasks of one labelled Service, which depend on its [`Assignment`].

use std::sync::Arc;

use tokio::sync::watch;

use super::{
    reports,
    shared::{Controller, WebhookOutputs},
    tasks::WebhookTasks,
};
use crate::{
    cluster::{catalog::Catalog, events::EventSubject},
    model::{assigned::AssignedObjects, service::Service},
    plan::services::assign::Assignment,
    runtime::state::ProblemSource,
    settings::WebhookSpec,
};

/// Dropping this stops the tasks.
pub struct ServiceTasks {
    pub assignment: Assignment,
    /// The latest version of the Service.
    service: watch::Sender<Arc<Service>>,
    tasks: WebhookTasks,
}

impl ServiceTasks {
    pub fn start(
        controller: &Arc<Controller>,
        catalog: &Arc<Catalog>,
        service: &Arc<Service>,
        assignment: Assignment,
        objects: AssignedObjects,
    ) -> Self {
        let namespace = &service.metadata.namespace;
        let name = &service.metadata.name;
        let span = tracing::info_span!("webhook", namespace = %namespace, service = %name);
        let subject = EventSubject::Service(service.clone());
        let mut tasks = WebhookTasks::new(controller, namespace, subject, span.clone());
        let service = watch::Sender::new(service.clone());
        match &assignment {
            Assignment::Serve(spec, _) => {
                span.in_scope(|| tracing::info!("the webhook's Secret is {}", spec.secret));
                tasks.serve(controller, catalog, WebhookSpec::clone(spec), objects);
            }
            Assignment::Wait(problem) => {
                tasks.spawn(reports::store_problem(
                    controller.clone(),
                    service.subscribe(),
                    tasks.outputs.clone(),
                    problem.clone(),
                ));
            }
            Assignment::StandBack => {
                span.in_scope(|| tracing::info!("standing back while a Pod runs certkeel itself"));
                let services = service.subscribe();
                tasks.spawn(reports::remove_from_service(controller.clone(), services));
            }
            Assignment::LeaveToOther(problem) => {
                let announcer = tasks.outputs.announcer.clone();
                tasks.spawn(reports::warn_as_leader(
                    controller.clone(),
                    announcer,
                    problem.clone(),
                ));
            }
            // The tasks of the Service whose leaf it shares do all the work.
            Assignment::Shared => {}
        }
        let this = Self {
            assignment,
            service,
            tasks,
        };
        this.publish_warning();
        this
    }

    /// A Service that was deleted and created again under the same name is another one.
    pub fn is_for(&self, service: &Service) -> bool {
        self.service.borrow().metadata.uid == service.metadata.uid
    }

    /// Whether the running tasks can carry out `assignment`, or new ones must be started.
    pub fn can_carry_out(&self, assignment: &Assignment) -> bool {
        match assignment {
            Assignment::Serve(spec, _) => self.tasks.serves(spec),
            _ => *assignment == self.assignment,
        }
    }

    /// Passes on the current objects. `assignment` must be one that the tasks can carry out.
    pub fn update(&mut self, assignment: Assignment, objects: AssignedObjects) {
        self.assignment = assignment;
        self.publish_warning();
        if let Some(service) = objects.services.first() {
            let has_changed = !Arc::ptr_eq(service, &self.service.borrow());
            if has_changed {
                self.service.send_replace(service.clone());
            }
        }
        self.tasks.assign(objects);
    }

    /// What the health port shows. It is `None` where another Service, a sidecar or another
    /// controller shows it.
    pub fn outputs(&self) -> Option<WebhookOutputs> {
        match self.assignment {
            Assignment::Serve(..) | Assignment::Wait(_) => Some(self.tasks.outputs.clone()),
            Assignment::StandBack | Assignment::Shared | Assignment::LeaveToOther(_) => None,
        }
    }

    fn publish_warning(&self) {
        if let Assignment::Serve(_, warning) = &self.assignment {
            let problems = warning.iter().cloned().collect();
            let state = &self.tasks.outputs.state;
            state.set_problems(ProblemSource::Settings, problems);
        }
    }
}
