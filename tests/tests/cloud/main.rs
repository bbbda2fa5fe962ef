//! Whole deletions with a cloud witness: govmomi's simulator, moto and the example plug-in. Needs
//! root.

mod aws;
mod credentials;
mod plugin;
mod powered_off;
mod simulators;
mod site;
mod vsphere;
