# Prints `angle` and how many metres a ball flies when thrown at it, at 40 m/s and against air resistance.
BEGIN {
    radians = angle * atan2(0, -1) / 180
    vx = 40 * cos(radians)
    vy = 40 * sin(radians)
    for (dt = 0.001; y >= 0; y += vy * dt) {
        drag = 0.007 * sqrt(vx * vx + vy * vy)
        vx -= drag * vx * dt
        vy -= (drag * vy + 9.81) * dt
        x += vx * dt
    }
    printf "%d\t%d\n", angle, x
}
