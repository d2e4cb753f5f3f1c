//! Removing a volume, which must not take files from under a running sandbox.

use super::{Lookup, Sandboxes, States};
use crate::error::{Result, SdkClass};
use crate::provider::{Pairs, Phase};

impl Sandboxes {
    pub async fn remove_volume(&self, name: &str) -> Result<()> {
        let volumes = self.context.provider.volumes("removeVolume")?;
        // A volume that is missing is left for the backend to report.
        if !volumes.guards_those_in_use()
            && volumes.list().await?.iter().any(|each| each.name == name)
        {
            self.refuse_if_in_use(name).await?;
        }
        volumes.remove(name).await
    }

    async fn refuse_if_in_use(&self, volume: &str) -> Result<()> {
        let everything = Lookup {
            states: States::Any,
            ..Lookup::new(Pairs::new())
        };
        for entry in self.find(&everything).await? {
            let sandbox = &entry.name;
            let problem = match &entry.volumes {
                _ if Phase::of(&entry.status) == Phase::Halted => continue,
                Some(mounted) if !mounted.iter().any(|each| each == volume) => continue,
                Some(_) => format!("is attached to active sandbox {sandbox:?}"),
                None => format!(
                    "may be attached to active sandbox {sandbox:?}, whose mounts the service does not show"
                ),
            };
            return Err(SdkClass::INVALID_CONFIG.error(format!(
                "invalid config: volume {volume:?} {problem}. Stop that sandbox first"
            )));
        }
        Ok(())
    }
}
