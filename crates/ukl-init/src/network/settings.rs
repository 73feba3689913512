//! All that an interface is given, whether by the boot description or by a DHCP server.

use std::fmt;
use std::net::Ipv4Addr;

use ukl_protocol::Lease;

use super::netmask::netmask_of;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub address: Ipv4Addr,
    pub prefix: u8,
    pub routes: Vec<Route>,
    pub dns: Vec<Ipv4Addr>,
    pub mtu: Option<u16>,
}

/// A way to a network. No bit of `network` is set past the prefix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Route {
    pub network: Ipv4Addr,
    pub prefix: u8,
    /// Without one, the network is on the link.
    pub gateway: Option<Ipv4Addr>,
}

impl Route {
    pub fn new(address: Ipv4Addr, prefix: u8, gateway: Option<Ipv4Addr>) -> Self {
        Self { network: address & netmask_of(prefix), prefix, gateway }
    }

    pub fn default_via(gateway: Ipv4Addr) -> Self {
        Self::new(Ipv4Addr::UNSPECIFIED, 0, Some(gateway))
    }

    fn leads_to(&self, address: Ipv4Addr) -> bool {
        address & netmask_of(self.prefix) == self.network
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.network, self.prefix)?;
        match self.gateway {
            Some(gateway) => write!(f, " via {gateway}"),
            None => Ok(()),
        }
    }
}

impl Settings {
    /// The routes that the kernel must be given, in an order that it accepts: it refuses a gateway
    /// that no route to the link leads to.
    pub fn kernel_routes(&self) -> Vec<Route> {
        // The kernel adds this one itself, with the address.
        let subnet = Route::new(self.address, self.prefix, None);
        let others = self.routes.iter().copied().filter(|route| *route != subnet);
        let (mut on_link, indirect): (Vec<_>, Vec<_>) =
            others.partition(|route| route.gateway.is_none());

        // Some clouds and container networks have the gateway outside the subnet.
        for gateway in indirect.iter().filter_map(|route| route.gateway) {
            if !on_link.iter().chain([&subnet]).any(|route| route.leads_to(gateway)) {
                on_link.push(Route::new(gateway, 32, None));
            }
        }
        [on_link, indirect].concat()
    }
}

impl From<&Lease> for Settings {
    fn from(lease: &Lease) -> Self {
        Self {
            address: lease.address,
            prefix: lease.prefix,
            routes: lease.gateway.map(Route::default_via).into_iter().collect(),
            dns: lease.dns.clone(),
            mtu: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 50);
    const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

    fn kernel_routes(prefix: u8, routes: &[Route]) -> Vec<Route> {
        let routes = routes.to_vec();
        Settings { address: OURS, prefix, routes, dns: Vec::new(), mtu: None }.kernel_routes()
    }

    #[test]
    fn a_gateway_outside_the_subnet_is_reached_first() {
        let default = Route::default_via(GATEWAY);
        assert_eq!(kernel_routes(24, &[default]), [default]);
        assert_eq!(kernel_routes(32, &[default]), [Route::new(GATEWAY, 32, None), default]);

        let link = Route::new(GATEWAY, 28, None);
        assert_eq!(kernel_routes(32, &[default, link]), [link, default]);
    }

    #[test]
    fn the_subnet_s_own_route_is_left_to_the_kernel() {
        assert_eq!(kernel_routes(24, &[Route::new(OURS, 24, None)]), []);
    }
}
