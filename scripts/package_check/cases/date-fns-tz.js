import { formatInTimeZone, fromZonedTime, getTimezoneOffset } from "date-fns-tz";

export default () => {
  const instant = fromZonedTime("2026-11-01 12:00", "America/New_York");
  return [
    instant.toISOString(),
    formatInTimeZone(instant, "America/Los_Angeles", "yyyy-MM-dd HH:mm XXX zzz"),
    getTimezoneOffset("Australia/Sydney", instant),
  ];
};
