"""The host side of `Intl`, on the CLDR data of `babel` and the time zones of `zoneinfo`."""
