//! When an application counts as ended. This asks nobody, and reads no clock.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::settings::CleanerConf;

#[derive(Debug)]
pub(super) struct Policy {
    conf: CleanerConf,
    /// The time of the last look, unless that failed.
    last_look: Option<Instant>,
    applications: BTreeMap<String, History>,
}

/// What one look has shown of an application.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sighting {
    pub(super) pods: Pods,
    /// The time since its last request to this service.
    pub(super) idle: Duration,
}

/// The pods that have an application's label.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pods {
    /// Whether any of them has yet to end.
    pub(super) live: bool,
    /// Whether one is a driver's, ended or not.
    pub(super) driver: bool,
}

#[derive(Debug, Default)]
struct History {
    had_driver_pod: bool,
    /// For how long it is known to have had no live pod, if it had none at the last look.
    absent: Option<Duration>,
}

impl Policy {
    pub(super) fn new(conf: CleanerConf) -> Self {
        Self { conf, last_look: None, applications: BTreeMap::new() }
    }

    /// Takes a look at all applications, and gives those that have ended.
    ///
    /// Only the time between two looks in a row counts towards a grace, and of a late look at most
    /// two intervals: nothing is known of the rest.
    pub(super) fn observe(
        &mut self,
        now: Instant,
        sightings: BTreeMap<String, Sighting>,
    ) -> Vec<String> {
        let longest = self.conf.interval.saturating_mul(2);
        let step = self.last_look.replace(now).map(|last| (now - last).min(longest));
        self.applications.retain(|app_id, _| sightings.contains_key(app_id));

        let mut ended = Vec::new();
        for (app_id, sighting) in sightings {
            let history = self.applications.entry(app_id.clone()).or_default();
            history.absent = Some(match history.absent {
                Some(absent) => absent + step.unwrap_or_default(),
                None => Duration::ZERO,
            });
            if self.confirm(&app_id, sighting) && step.is_some() {
                ended.push(app_id);
            }
        }
        ended
    }

    /// Takes a further look at one application, and says whether it has ended.
    pub(super) fn confirm(&mut self, app_id: &str, Sighting { pods, idle }: Sighting) -> bool {
        let Some(history) = self.applications.get_mut(app_id) else { return false };
        history.had_driver_pod |= pods.driver;
        history.absent.take_if(|_| pods.live);
        let grace = match history.had_driver_pod {
            true => Some(self.conf.grace),
            false => self.conf.grace_without_driver_pod,
        };
        history.absent.zip(grace).is_some_and(|(absent, grace)| absent.min(idle) >= grace)
    }

    /// Notes that a look has failed.
    pub(super) fn lose_sight(&mut self) {
        self.last_look = None;
    }

    /// The number of applications that had no live pod when they were last seen.
    pub(super) fn absent(&self) -> usize {
        self.applications.values().filter(|history| history.absent.is_some()).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DRIVER: Pods = Pods { live: true, driver: true };
    const ENDED_DRIVER: Pods = Pods { live: false, driver: true };
    const EXECUTORS: Pods = Pods { live: true, driver: false };
    const NONE: Pods = Pods { live: false, driver: false };

    const MINUTE: Duration = Duration::from_secs(60);
    const CONF: CleanerConf = CleanerConf {
        dry_run: false,
        grace: Duration::from_secs(5 * 60),
        grace_without_driver_pod: Some(Duration::from_secs(24 * 3600)),
        interval: MINUTE,
    };

    /// One application, which is looked at each minute.
    struct Watch {
        policy: Policy,
        now: Instant,
        idle: Duration,
    }

    impl Watch {
        fn after(conf: CleanerConf, first: Pods) -> Self {
            let (now, idle) = (Instant::now(), Duration::MAX);
            let mut watch = Self { policy: Policy::new(conf), now, idle };
            assert!(!watch.look(first));
            watch
        }

        fn look(&mut self, pods: Pods) -> bool {
            self.now += MINUTE;
            let sightings = [("app".into(), Sighting { pods, idle: self.idle })];
            self.policy.observe(self.now, sightings.into()) == ["app"]
        }

        /// The minutes from the next look until the one that ends it, if that is within a week.
        fn minutes_left(&mut self, pods: Pods) -> Option<u32> {
            (0..7 * 24 * 60).find(|_| self.look(pods))
        }

        fn survives(&mut self, looks: u32) {
            assert!((0..looks).all(|_| !self.look(NONE)));
        }
    }

    #[test]
    fn a_live_pod_keeps_an_application() {
        assert_eq!(Watch::after(CONF, DRIVER).minutes_left(DRIVER), None);
        assert_eq!(Watch::after(CONF, DRIVER).minutes_left(EXECUTORS), None);
    }

    #[test]
    fn the_grace_is_short_once_a_driver_pod_has_been_seen() {
        assert_eq!(Watch::after(CONF, DRIVER).minutes_left(NONE), Some(5));
        assert_eq!(Watch::after(CONF, EXECUTORS).minutes_left(ENDED_DRIVER), Some(5));
    }

    #[test]
    fn without_a_driver_pod_it_is_long_or_endless() {
        assert_eq!(Watch::after(CONF, EXECUTORS).minutes_left(NONE), Some(24 * 60));
        let endless = CleanerConf { grace_without_driver_pod: None, ..CONF };
        assert_eq!(Watch::after(endless, EXECUTORS).minutes_left(NONE), None);
        assert_eq!(Watch::after(endless, DRIVER).minutes_left(NONE), Some(5));
    }

    #[test]
    fn a_pod_that_comes_back_starts_the_grace_anew() {
        let mut watch = Watch::after(CONF, DRIVER);
        watch.survives(5);
        assert_eq!(watch.policy.absent(), 1);
        assert!(!watch.look(EXECUTORS));
        assert_eq!(watch.policy.absent(), 0);
        assert_eq!(watch.minutes_left(NONE), Some(5));
    }

    #[test]
    fn it_must_have_been_idle_for_the_grace_too() {
        let mut watch = Watch::after(CONF, DRIVER);
        watch.idle = 4 * MINUTE;
        assert_eq!(watch.minutes_left(NONE), None);
        watch.idle = 5 * MINUTE;
        assert!(watch.look(NONE));
    }

    #[test]
    fn an_outage_does_not_count() {
        let mut watch = Watch::after(CONF, DRIVER);
        watch.survives(3);
        watch.policy.lose_sight();
        watch.now += 600 * MINUTE;
        assert_eq!(watch.minutes_left(NONE), Some(3));
    }

    #[test]
    fn the_first_look_after_an_outage_ends_nothing() {
        let mut watch = Watch::after(CONF, DRIVER);
        assert!(watch.minutes_left(NONE).is_some());
        watch.policy.lose_sight();
        assert_eq!(watch.minutes_left(NONE), Some(1));
    }

    #[test]
    fn a_late_look_counts_for_two_intervals() {
        let mut watch = Watch::after(CONF, DRIVER);
        watch.survives(1);
        watch.now += 600 * MINUTE;
        assert_eq!(watch.minutes_left(NONE), Some(3));
    }

    #[test]
    fn a_pod_or_a_request_at_the_last_moment_saves_it() {
        let mut watch = Watch::after(CONF, DRIVER);
        assert!(watch.minutes_left(NONE).is_some());
        let mut confirm = |pods, idle| watch.policy.confirm("app", Sighting { pods, idle });
        assert!(confirm(NONE, Duration::MAX));
        assert!(!confirm(NONE, Duration::ZERO));
        assert!(!confirm(EXECUTORS, Duration::MAX));
        assert_eq!(watch.minutes_left(NONE), Some(5));
    }

    #[test]
    fn an_id_that_is_used_again_has_no_past() {
        let mut watch = Watch::after(CONF, DRIVER);
        watch.survives(5);
        assert!(watch.policy.observe(watch.now, BTreeMap::new()).is_empty());
        assert_eq!(watch.minutes_left(NONE), Some(24 * 60));
    }
}
