//! Tests that need real CPUs, compilers or other programs, and so do not run in guests.

mod allocations;
mod churn;
mod commands;
mod containers;
mod contention;
mod debug_info;
mod diagnoses;
mod docs;
mod harm;
mod heat;
mod identities;
mod input;
mod install;
mod java;
mod languages;
mod live;
mod locks;
mod names;
mod outputs;
mod perf_data;
mod places;
mod pressure;
mod recording;
mod reshuffle;
mod serve;
mod untrusted;
