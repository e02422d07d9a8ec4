import { DateTime, Duration } from "luxon";

export default () => {
  const start = DateTime.fromISO("2026-03-28T12:00", { zone: "Europe/Berlin", locale: "en-US" });
  return [
    start.plus({ days: 1 }).toISO(),
    start.setZone("Asia/Kolkata").toFormat("cccc d LLLL yyyy HH:mm ZZ"),
    start.setLocale("de").toLocaleString(DateTime.DATE_HUGE),
    start.toLocaleString(DateTime.DATE_MED),
    Duration.fromObject({ minutes: 135 }).shiftTo("hours", "minutes").toObject(),
  ];
};
