// Numbers as the Train page says them.

export function duration(seconds) {
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const parts = hours ? [[hours, "h"], [minutes, "min"]] : [[minutes, "min"], [whole % 60, "s"]];
  return parts.filter(([count]) => count).map((part) => part.join(" ")).join(" ") || "0 s";
}

export const outOf100 = (score) => (100 * score).toFixed(1);

/** With fewer pictures than this, little can be expected of a model, or read from a score. */
export const FEW = 20;
